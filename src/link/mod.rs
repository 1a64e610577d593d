//! From a library's objects to its archive, and what a program must link beside it.

mod archive;
mod device_link;
mod dlls;
mod libraries;
mod vendor;

pub(crate) use archive::{DEVICE_LINK, archive};
pub(crate) use libraries::{LinkLine, runtime};
pub(crate) use vendor::{vendor, vendor_headers};
