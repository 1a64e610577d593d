//! How containers relate under separate compilation.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linkage {
    /// Loaded as it is.
    Whole,
    /// From `-rdc=true`: input to a device link, which the driver repeats if no linked cubin fits.
    Relocatable,
    /// The output of `-dlink`.
    DeviceLink,
}

/// Each number is an index into the containers of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceLink {
    pub container: usize,
    pub inputs: LinkInputs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkInputs {
    /// These and no others.
    All(Vec<usize>),
    /// These, and some that are in other files. What the driver could relink cannot be told.
    Incomplete(Vec<usize>),
    /// Any relocatable container may be one.
    Unknown,
}
