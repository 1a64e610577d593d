//! The vocabulary: GPU capabilities, compile targets, images, versions, and how people spell them.

mod capability;
mod cards;
mod image;
mod spelling;
mod target;
mod version;

pub(crate) use capability::Capability;
pub(crate) use cards::{describe_gpu, familiar_cards, parse_gpu};
pub(crate) use image::{Image, ImageKind, Storage};
pub(crate) use spelling::{ArchEntry, Form, Selection, split_list};
pub(crate) use target::{Arch, Variant};
pub(crate) use version::{CudaVersion, PtxIsa};
