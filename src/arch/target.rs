//! What code is compiled for, and which GPUs that fits.

use std::fmt;

use super::Capability;
use super::CudaVersion;
use super::capability::digits;

/// A compile target, such as `90a`. It is the same for SASS (`sm_90a`) and PTX (`compute_90a`).
///
/// Among targets that fit a GPU, the driver prefers the greatest in this type's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Arch {
    pub capability: Capability,
    pub variant: Variant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Variant {
    Plain,
    /// `f`: the code may use the features that the later GPUs of its major version share.
    Family,
    /// `a`: the code may use every feature of one capability, and runs only there.
    Specific,
}

impl Variant {
    pub fn suffix(self) -> &'static str {
        match self {
            Variant::Plain => "",
            Variant::Family => "f",
            Variant::Specific => "a",
        }
    }

    /// Splits a trailing `a` or `f` from lower-case text.
    pub(super) fn split(text: &str) -> (&str, Variant) {
        [Variant::Family, Variant::Specific]
            .into_iter()
            .find_map(|variant| Some((text.strip_suffix(variant.suffix())?, variant)))
            .unwrap_or((text, Variant::Plain))
    }
}

impl Arch {
    pub fn plain(capability: Capability) -> Self {
        Arch { capability, variant: Variant::Plain }
    }

    /// Reads what `Display` writes and NVIDIA's tools put after `sm_`: `90`, `90a`, `120f`.
    pub fn from_name(name: &str) -> Option<Self> {
        let (number, variant) = Variant::split(name);
        Some(Arch { capability: Capability::from_number(digits(number)?)?, variant })
    }

    pub fn is_plain(self) -> bool {
        self.variant == Variant::Plain
    }

    /// Whether the toolchain lets SASS for this target run on `gpu`.
    pub fn sass_fits(self, gpu: Capability) -> bool {
        let own = self.capability;
        // Thor (10.1) left the 10.x family when it was renamed, so NVIDIA does not promise that its
        // code runs on other 10.x GPUs, or that `100f` runs on Thor.
        let alone = self.variant == Variant::Specific || own == Capability::THOR_BEFORE_13;
        let outside_family = self.variant == Variant::Family && gpu == Capability::THOR_BEFORE_13;
        own == gpu || (!alone && !outside_family && own.major() == gpu.major() && own < gpu)
    }

    /// Whether PTX for this target can be compiled for `gpu`.
    pub fn ptx_fits(self, gpu: Capability) -> bool {
        match self.variant {
            Variant::Plain => self.capability <= gpu,
            Variant::Family | Variant::Specific => self.sass_fits(gpu),
        }
    }

    /// The first release that compiles for this target, if we know of one. For messages only:
    /// nvcc is asked what it supports.
    pub fn first_toolkit(self) -> Option<CudaVersion> {
        let (major, minor) = match (self.capability.number(), self.variant) {
            (80, _) => (11, 0),
            (86, _) => (11, 1),
            (87, _) => (11, 4),
            (90, Variant::Specific) => (12, 0),
            (89 | 90, _) => (11, 8),
            (100 | 101 | 120, Variant::Family) | (103 | 121, _) => (12, 9),
            (100 | 101 | 120, _) => (12, 8),
            (88 | 110, _) => (13, 0),
            (107, _) => (13, 4),
            _ => return None,
        };
        Some(CudaVersion::new(major, minor))
    }

    /// The last release that compiles for this target, if it has been dropped. For messages only.
    pub fn last_toolkit(self) -> Option<CudaVersion> {
        match self.capability.number() {
            30 | 32 => Some(CudaVersion::new(10, 2)),
            35 | 37 => Some(CudaVersion::new(11, 8)),
            50 | 52 | 53 | 60 | 61 | 62 | 70 | 72 | 101 => Some(CudaVersion::new(12, 9)),
            _ => None,
        }
    }

    /// `9.0a`, as PyTorch writes it.
    pub fn dotted(self) -> String {
        format!("{}{}", self.capability, self.variant.suffix())
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", self.capability.number(), self.variant.suffix()))
    }
}

#[cfg(test)]
impl Arch {
    pub fn of(name: &str) -> Self {
        Self::from_name(name).unwrap()
    }
}
