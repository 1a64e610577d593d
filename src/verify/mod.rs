//! Requirements against what was read.

mod kernels;
pub(crate) mod linked;
mod own;
mod symbol;

pub(crate) use kernels::{check_required_kernels, has_jetson_doubt, kernels_on};
pub(crate) use own::{check_images, describe};
pub(crate) use symbol::source_name;
