//! The kernels that do no work in each arch's PTX. SASS does not show this, so it is noted while the PTX
//! exists, and cached with the job's output.

use std::collections::BTreeMap;
use std::fmt;

use crate::arch::{Arch, Idleness};

/// An arch is absent if its PTX was not seen, as with a plain nvcc call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdleKernels(pub BTreeMap<Arch, Vec<(String, Idleness)>>);

impl IdleKernels {
    pub fn of(&self, arch: Arch) -> Option<Vec<(String, Idleness)>> {
        self.0.get(&arch).cloned()
    }

    pub fn parse(text: &str) -> Option<Self> {
        let arch = |line: &str| {
            let mut words = line.split(' ');
            let arch = Arch::from_name(words.next()?)?;
            let kernel = |word: &str| match word.strip_prefix('?') {
                Some(symbol) => (symbol.to_owned(), Idleness::Possible),
                None => (word.to_owned(), Idleness::Certain),
            };
            Some((arch, words.map(kernel).collect()))
        };
        text.lines().map(arch).collect::<Option<_>>().map(IdleKernels)
    }
}

/// A line for each arch: `80 certainly_idle ?possibly_idle`.
impl fmt::Display for IdleKernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (arch, kernels) in &self.0 {
            write!(f, "{arch}")?;
            for (symbol, idleness) in kernels {
                write!(f, " {}{symbol}", if *idleness == Idleness::Possible { "?" } else { "" })?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
