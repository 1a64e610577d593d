//! Which versions of nvcc a package accepts.

use std::fmt;

use semver::{Comparator, Op, Version, VersionReq};

use crate::arch::CudaVersion;
use crate::error::{Code, Error, Result};

/// A semver requirement, except that a bare `12.4` means 12.4.x. Cargo's reading, "12.4 or any
/// later 12", would let in a toolkit whose PTX the author's drivers cannot read.
#[derive(Clone, Debug)]
pub(crate) struct Requirement {
    text: String,
    versions: VersionReq,
}

impl Requirement {
    pub fn parse(text: &str) -> Result<Self> {
        let exact_if_bare = |part: &str| match part.trim() {
            bare if bare.starts_with(|c: char| c.is_ascii_digit()) => format!("={bare}"),
            other => other.to_owned(),
        };
        let parts: Vec<String> = text.split(',').map(exact_if_bare).collect();
        let versions = VersionReq::parse(&parts.join(",")).map_err(|cause| {
            Error::new(
                Code::ConfigInvalid,
                format!("`{text}` is not a toolkit requirement: {cause}"),
            )
            .help(r#"write a release such as "12.4" or "12", or a range such as ">=12.4, <14""#)
        })?;
        Ok(Requirement { text: text.to_owned(), versions })
    }

    pub fn matches(&self, version: &Version) -> bool {
        self.versions.matches(version)
    }

    /// Whether the last update of `release`, which is what gets installed, is likely to match.
    pub fn admits(&self, release: CudaVersion) -> bool {
        self.matches(&Version::new(release.major.into(), release.minor.into(), u64::MAX))
    }

    /// Whether it pins the third number, which people take for NVIDIA's update number.
    pub(super) fn pins_a_build(&self) -> bool {
        let pins = |part: &Comparator| part.op == Op::Exact && part.patch.is_some();
        self.versions.comparators.iter().any(pins)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepted(text: &str) -> Vec<&'static str> {
        let requirement = Requirement::parse(text).unwrap();
        assert_eq!(requirement.to_string(), text);
        let versions = ["11.8.89", "12.4.131", "12.9.86", "13.0.88"].into_iter();
        versions.filter(|version| requirement.matches(&version.parse().unwrap())).collect()
    }

    #[test]
    fn a_bare_version_fixes_every_number_that_it_gives() {
        assert_eq!(accepted("12.4"), ["12.4.131"]);
        assert_eq!(accepted(" 12.4.x "), ["12.4.131"]);
        assert_eq!(accepted("12"), ["12.4.131", "12.9.86"]);
        assert_eq!(accepted("12.9.86"), ["12.9.86"]);
    }

    #[test]
    fn operators_mean_what_they_mean_to_cargo() {
        assert_eq!(accepted("^12.4"), ["12.4.131", "12.9.86"]);
        assert_eq!(accepted(">=12.5, <13"), ["12.9.86"]);
        assert_eq!(accepted("<=12.4"), ["11.8.89", "12.4.131"]);
        assert_eq!(accepted("*").len(), 4);
    }

    #[test]
    fn anything_else_is_refused_with_examples() {
        for text in ["", "latest", ">=12 <13", "12.4,", "cuda12", "12 || 13"] {
            let error = Requirement::parse(text).unwrap_err();
            assert_eq!(error.code(), "config-invalid");
            assert!(error.to_string().contains(">=12.4, <14"), "{error}");
        }
    }
}
