//! Reading what `nvcc --version` and `nvcc --help` print.

use std::collections::BTreeSet;

use crate::arch::Arch;

/// Reads the version from the line `Cuda compilation tools, release 12.4, V12.4.131`. A wrapper
/// script may print other lines around it.
pub(crate) fn version(text: &str) -> Option<semver::Version> {
    text.lines().filter(|line| line.to_ascii_lowercase().contains("cuda")).find_map(|line| {
        let (_, rest) = line.split_once(", release ")?;
        let full = rest.split_once(", V").and_then(|(_, full)| dotted(full));
        full.or_else(|| dotted(rest))
    })
}

/// The two or three numbers at the start of `text`.
fn dotted(text: &str) -> Option<semver::Version> {
    let numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let mut numbers = numbers.split('.').map(|number| number.parse::<u32>().ok().map(u64::from));
    let (major, minor) = (numbers.next()??, numbers.next()??);
    Some(semver::Version::new(major, minor, numbers.next().flatten().unwrap_or(0)))
}

/// The quoted `'sm_…'` values in the "Allowed values" lists of `--help`. The prose around them
/// quotes examples, which need not be supported.
pub(crate) fn targets_in_help(text: &str) -> BTreeSet<Arch> {
    text.split("Allowed values")
        .skip(1)
        .filter_map(|rest| rest.split("'.").next())
        .flat_map(|list| list.split('\''))
        .filter_map(target)
        .collect()
}

/// The lines of `--list-gpu-code`.
pub(crate) fn targets_in_list(text: &str) -> BTreeSet<Arch> {
    text.split_whitespace().filter_map(target).collect()
}

fn target(word: &str) -> Option<Arch> {
    Arch::from_name(word.strip_prefix("sm_")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_from_nvccs_own_line_only() {
        let read = |text: &str| version(text).map(|version| version.to_string());
        let line = "Cuda compilation tools, release 12.4, V12.4.131\r\n";
        assert_eq!(read(&format!("site wrapper, release 3.1\n{line}")).unwrap(), "12.4.131");
        assert_eq!(read("Cuda compilation tools, release 27.10").unwrap(), "27.10.0");
        for text in ["", "gcc (Debian 12.2.0-14) 12.2.0", "Cuda tools, release 99999999999.1"] {
            assert_eq!(read(text), None);
        }
    }

    #[test]
    fn targets_come_from_the_lists_of_allowed_values_and_not_from_examples() {
        let help = "Not compatible with 'sm_30'.\n Allowed values for this option:  'all',\
                    'compute_90','sm_100f',\r\n    'sm_75','sm_90z','sm_90a'.\n\nUnlike 'sm_35'.";
        assert_eq!(Vec::from_iter(targets_in_help(help)), ["75", "90a", "100f"].map(Arch::of));
    }
}
