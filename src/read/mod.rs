//! Bytes to containers, images and kernels.
//!
//! A [`Binary`] lists a file from its headers, and a [`Container`] decompresses one image at a
//! time when asked. NVIDIA does not document the format: the layouts here are those that nvcc 11.8
//! to 13.5 write.
//!
//! Input is untrusted. A fault is an error and never a shorter list, because the containers that
//! remain could pass for a covered file.

mod archive;
mod binary;
mod codec;
mod container;
mod cubin;
mod cubin_info;
mod elf;
mod embedded;
mod entry;
mod file;
mod host;
mod host_coff;
mod host_elf;
mod host_info;
mod host_symbols;
mod imports;
mod limits;
mod link;
mod listing;
mod ptx;
mod ptx_body;
mod ptx_entry;
mod span;

pub(crate) use binary::Binary;
pub(crate) use container::{Container, Definition};
pub(crate) use cubin::release_in_banner;
pub(crate) use host_symbols::{HostObject, Symbol, host_objects};
pub(crate) use imports::Binding;
pub(crate) use link::device_links;
#[cfg(any(fuzzing, test))]
pub(crate) use {archive::thin_members, file::containers};
pub(crate) use {container::LARGEST_STUB, host_info::HostInfo};
pub(crate) use {
    container::Sizes,
    file::{SNIFF_LEN, looks_like_binary},
};

#[cfg(test)]
mod tests;
