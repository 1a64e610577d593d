//! The vocabulary: GPU capabilities, compile targets, images, versions, and how people spell them.

mod capability;
mod cards;
mod driver_function;
mod facts;
mod image;
mod kernel;
mod limits;
mod platform;
mod signatures;
mod spelling;
mod target;
mod version;

pub(crate) use capability::Capability;
pub(crate) use cards::{arm_card, describe_gpu, familiar_cards, parse_gpu, parse_gpu_list};
pub(crate) use driver_function::DriverFunction;
pub(crate) use facts::{Callee, ConstantLaunch, FileFacts, HostFacts, HostParameter, OptIn};
pub(crate) use image::{DeviceLink, Image, ImageKind, LinkInputs, Linkage, Storage};
pub(crate) use kernel::{BlockBound, Body, Kernel, Resources, volume};
pub(crate) use limits::{
    DEEPEST_BLOCK, DEFAULT_SHARED, Limit, MOST_STACK, MOST_THREADS, PORTABLE_CLUSTER,
};
pub(crate) use platform::Platform;
pub(crate) use signatures::{Signatures, head};
pub(crate) use spelling::{ArchEntry, Form, Selection, split_list};
pub(crate) use target::{Arch, Variant};
pub(crate) use version::{CudaVersion, PtxIsa};
