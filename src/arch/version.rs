//! CUDA releases and the PTX versions that go with them.

use std::fmt;

use super::capability::digits;
use crate::error::{Code, Error, Result};

/// A CUDA release, such as 12.4: a toolkit's, or the newest that a driver supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    /// Whether the runtime of this release can be linked to code that was compiled with `code`.
    pub(crate) fn serves(self, code: CudaVersion) -> bool {
        self.major == code.major && self >= code
    }

    pub const fn new(major: u32, minor: u32) -> Self {
        CudaVersion { major, minor }
    }

    /// From the number that CUDA's headers and functions use: 12040 is 12.4.
    pub const fn from_number(number: u32) -> Self {
        CudaVersion::new(number / 1000, number % 1000 / 10)
    }

    /// Reads a driver's CUDA version as a user writes it: `12`, `12.4` or `12.4.1`.
    pub fn parse(text: &str) -> Result<Self> {
        let refuse = || Error::new(Code::ConfigInvalid, format!("`{text}` is not a CUDA version"));
        let parts: Vec<&str> = text.trim().split('.').collect();
        if parts.first().and_then(|major| digits(major)).is_some_and(|major| major >= 100) {
            return Err(refuse().note("it looks like the driver's own number").help(
                "give the CUDA version that `nvidia-smi` prints beside it, such as \"12.4\"",
            ));
        }
        match parts.into_iter().map(digits).collect::<Option<Vec<u32>>>().as_deref() {
            Some(&[major]) if major > 0 => Ok(Self::new(major, 0)),
            Some(&[major, minor] | &[major, minor, _]) if major > 0 => Ok(Self::new(major, minor)),
            _ => Err(refuse().help("write it as MAJOR.MINOR, such as \"12.4\"")),
        }
    }

    /// Like [`CudaVersion::parse`], but also takes the driver's own number, such as `550.54`, for the
    /// branches of NVIDIA's Linux driver for desktops and servers. Jetsons number theirs differently.
    pub fn parse_driver(text: &str) -> Result<Self> {
        const BRANCHES: &str = "410=10.0 418=10.1 440=10.2 450=11.0 455=11.1 460=11.2 465=11.3 470=11.4 \
            495=11.5 510=11.6 515=11.7 520=11.8 525=12.0 530=12.1 535=12.2 545=12.3 550=12.4 555=12.5 \
            560=12.6 565=12.7 570=12.8 575=12.9 580=13.0 590=13.1 595=13.2";
        let is_number = text.trim().split('.').all(|part| part.parse::<u16>().is_ok());
        let branch = text.trim().split('.').next().filter(|_| is_number);
        let mut known = BRANCHES.split(' ').filter_map(|pair| pair.split_once('='));
        Self::parse(
            known.find(|(number, _)| Some(*number) == branch).map_or(text, |(_, cuda)| cuda),
        )
    }

    /// The PTX version that this release writes, and the newest that its driver reads.
    pub fn ptx_isa(self) -> PtxIsa {
        match (self.major, self.minor) {
            (12, minor @ 6..) => PtxIsa { major: 8, minor: minor - 1 },
            (10, minor) => PtxIsa { major: 6, minor: minor.saturating_add(3) },
            (9, minor) => PtxIsa { major: 6, minor },
            (major, minor) => PtxIsa { major: major.saturating_sub(4), minor },
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.major, self.minor))
    }
}

/// The version of the PTX language, from a `.version` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PtxIsa {
    pub major: u32,
    pub minor: u32,
}

impl PtxIsa {
    /// The oldest driver that reads this version.
    pub fn first_driver(self) -> CudaVersion {
        match (self.major, self.minor) {
            // CUDA 12.6 kept 12.5's PTX 8.5, and the two numbers stayed one apart until 13.0.
            (8, minor @ 6..) => CudaVersion::new(12, minor.saturating_add(1)),
            (6, minor @ 3..) => CudaVersion::new(10, minor - 3),
            (6, minor) => CudaVersion::new(9, minor),
            (..6, _) => CudaVersion::new(8, 0),
            (major, minor) => CudaVersion::new(major.saturating_add(4), minor),
        }
    }
}

impl fmt::Display for PtxIsa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_has_its_ptx_version() {
        let measured = [
            ("11.8", "7.8", "11.8"),
            ("12.0", "8.0", "12.0"),
            ("12.4", "8.4", "12.4"),
            ("12.6", "8.5", "12.5"),
            ("12.8", "8.7", "12.8"),
            ("12.9", "8.8", "12.9"),
            ("13.0", "9.0", "13.0"),
            ("13.5", "9.5", "13.5"),
        ];
        for (release, isa, driver) in measured {
            let written = CudaVersion::parse(release).unwrap().ptx_isa();
            assert_eq!(written.to_string(), isa);
            assert_eq!(written.first_driver().to_string(), driver);
        }
    }

    #[test]
    fn a_known_desktop_branch_stands_for_its_cuda_version() {
        let read = |text| CudaVersion::parse_driver(text).ok().map(|version| version.to_string());
        let versions = ["550.54", "535.104.05", "580", "12.4", "540.4", "550.x"].map(read);
        assert_eq!(
            versions.map(Option::unwrap_or_default),
            ["12.4", "12.2", "13.0", "12.4", "", ""]
        );
    }

    #[test]
    fn a_drivers_own_number_is_not_a_cuda_version() {
        let error = CudaVersion::parse("550.54.05").unwrap_err().to_string();
        assert!(error.contains("the driver's own number"), "{error}");
        for text in ["", "twelve", "12.", "-12.4", "0.0", "12.4.1.1"] {
            assert!(CudaVersion::parse(text).is_err(), "{text}");
        }
    }
}
