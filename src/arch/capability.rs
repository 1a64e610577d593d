//! A GPU's compute capability.

use std::fmt;

use super::CudaVersion;

/// A GPU's compute capability, such as 8.6. Capabilities are ordered by number, but that order does
/// not say whether code runs on a GPU: ask [`super::Arch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Capability(u16);

/// The capabilities of GPUs that exist. Newer capabilities work too, but reports do not list them,
/// and the search for holes in an arch list skips them.
const KNOWN: [u16; 23] = [
    35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 107, 110, 120,
    121,
];

impl Capability {
    /// Thor as CUDA 12.8 and 12.9 call it.
    pub const THOR_BEFORE_13: Capability = Capability(101);
    /// Thor from CUDA 13.0 on.
    pub const THOR: Capability = Capability(110);

    pub fn new(major: u32, minor: u32) -> Option<Self> {
        (minor < 10 && major < 100).then(|| major * 10 + minor).and_then(Self::from_number)
    }

    /// From nvcc's notation: 86 is 8.6.
    pub fn from_number(number: u32) -> Option<Self> {
        (10..1000).contains(&number).then_some(Capability(number as u16))
    }

    /// Reads exactly `MAJOR.MINOR`.
    pub fn from_dotted(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once('.')?;
        Self::new(digits(major)?, digits(minor).filter(|_| minor.len() == 1)?)
    }

    /// Every known capability, in ascending order.
    pub fn known() -> impl Iterator<Item = Capability> {
        KNOWN.into_iter().map(Capability)
    }

    pub fn number(self) -> u32 {
        self.0.into()
    }

    pub fn major(self) -> u32 {
        self.number() / 10
    }

    pub fn minor(self) -> u32 {
        self.number() % 10
    }

    pub fn is_jetson(self) -> bool {
        matches!(self.0, 32 | 53 | 62 | 72 | 87 | 101 | 110)
    }

    /// Whether every machine with this GPU has an Arm processor.
    pub fn comes_with_arm(self) -> bool {
        self.is_jetson() || self.0 == 121
    }

    /// Whether these are Thor's two numbers.
    pub fn is_renamed(self, other: Capability) -> bool {
        (self.min(other), self.max(other)) == (Self::THOR_BEFORE_13, Self::THOR)
    }

    /// The first driver that operates this GPU. nvcc 12.9 compiles for 10.3 and 12.1, but the drivers
    /// of that release list no such GPU.
    pub fn first_driver(self) -> CudaVersion {
        match self.0 {
            107 => CudaVersion::new(13, 4),
            103..120 | 121.. => CudaVersion::new(13, 0),
            100.. => CudaVersion::new(12, 8),
            89.. => CudaVersion::new(11, 8),
            87.. => CudaVersion::new(11, 4),
            86.. => CudaVersion::new(11, 1),
            80.. => CudaVersion::new(11, 0),
            72.. => CudaVersion::new(10, 0),
            70.. => CudaVersion::new(9, 0),
            _ => CudaVersion::new(1, 0),
        }
    }

    /// The last driver that operates this GPU, if NVIDIA has ended its support.
    pub fn last_driver(self) -> Option<CudaVersion> {
        match self.0 {
            32 | 53 | 62 => Some(CudaVersion::new(10, 2)),
            // Xavier ends with JetPack 5, whose CUDA 11.4 has upgrade packages as far as 12.2.
            72 => Some(CudaVersion::new(12, 2)),
            30..50 => Some(CudaVersion::new(11, 4)),
            50..75 => Some(CudaVersion::new(13, 0)),
            _ => None,
        }
    }

    /// Whether some driver for this GPU supports the CUDA release `needed`.
    pub fn has_driver_for(self, needed: CudaVersion) -> bool {
        self.last_driver().is_none_or(|last| needed <= last)
    }
}

/// A number of plain digits: no sign, and no leading zero that could hide a typing slip.
pub(super) fn digits(text: &str) -> Option<u32> {
    let plain = text.bytes().all(|b| b.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    text.parse().ok().filter(|_| plain)
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.major(), self.minor()))
    }
}

#[cfg(test)]
impl Capability {
    pub fn of(number: u32) -> Self {
        Self::from_number(number).unwrap()
    }
}
