//! The vocabulary: GPU capabilities, compile targets, images, versions, and how people spell them.

mod capability;
mod cards;
mod image;
mod linkage;
#[cfg(feature = "build")]
mod platform;
#[cfg(feature = "build")]
mod spelling;
mod target;
mod version;

pub(crate) use capability::Capability;
pub(crate) use cards::describe_gpu;
#[cfg(feature = "cli")]
pub(crate) use cards::{arm_card, familiar_cards};
#[cfg(feature = "build")]
pub(crate) use cards::{parse_gpu, parse_gpu_list};
#[cfg(feature = "build")]
pub(crate) use image::Idleness;
pub(crate) use image::{Image, ImageKind, Storage};
pub(crate) use linkage::{DeviceLink, LinkInputs, Linkage};
#[cfg(feature = "build")]
pub(crate) use platform::Platform;
#[cfg(feature = "build")]
pub(crate) use spelling::{ArchEntry, Form, Selection, split_list};
pub(crate) use target::Arch;
#[cfg(feature = "build")]
pub(crate) use target::Variant;
pub(crate) use version::{CudaVersion, PtxIsa};
