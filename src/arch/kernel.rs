//! What is known of a kernel, and the facts about a file that only its compilation shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Arch, Image};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kernel {
    /// The name in the image, which is mangled unless the kernel is `extern "C"`.
    pub symbol: String,
    pub body: Body,
}

/// Whether a kernel does any work. PTX shows this, and SASS does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Body {
    Unknown,
    Works,
    /// It writes no memory. That may be all that it is meant to do.
    WritesNothing,
    /// It always traps, or it does nothing with its parameters but give up.
    Empty,
}

impl Kernel {
    pub fn new(symbol: impl Into<String>, body: Body) -> Self {
        Kernel { symbol: symbol.into(), body }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.body, Body::WritesNothing | Body::Empty)
    }
}

/// What the compilation of one source showed, and its output does not. The compile cache and the
/// prebuilt index both store it as text, with one named fact a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileFacts {
    /// For each arch whose PTX was seen, the kernels that do no work, sorted by symbol.
    pub idle_kernels: BTreeMap<Arch, Vec<Kernel>>,
    /// The kernel templates of which the host code launches an instance that is never registered.
    pub unregistered_launches: BTreeSet<String>,
}

impl FileFacts {
    /// Records the bodies of an opened PTX image as those of the SASS for `arch`.
    pub fn note_bodies(&mut self, arch: Arch, ptx: &Image) {
        let idle = ptx.kernels().iter().filter(|kernel| kernel.is_idle());
        self.idle_kernels.insert(arch, idle.cloned().collect());
    }

    /// Fills in the bodies that an opened image does not show itself.
    pub fn complete(&self, image: &mut Image) {
        let Some(idle) = image.kind.arch().and_then(|arch| self.idle_kernels.get(&arch)) else {
            return;
        };
        for kernel in image.kernels.iter_mut().flatten().filter(|it| it.body == Body::Unknown) {
            let found = idle.binary_search_by(|other| other.symbol.cmp(&kernel.symbol));
            kernel.body = found.map_or(Body::Works, |at| idle[at].body);
        }
    }

    /// `None` if a line is damaged, or is not one of these facts.
    pub fn parse(text: &str) -> Option<Self> {
        let mut facts = FileFacts::default();
        for line in text.lines() {
            facts.read_line(line)?;
        }
        Some(facts)
    }

    pub fn read_line(&mut self, line: &str) -> Option<()> {
        let mut words = line.split(' ');
        match words.next()? {
            "idle" => {
                let arch = Arch::from_name(words.next()?)?;
                let kernel = |word: &str| match word.strip_prefix('?') {
                    Some(symbol) => Kernel::new(symbol, Body::WritesNothing),
                    None => Kernel::new(word, Body::Empty),
                };
                self.idle_kernels.insert(arch, words.map(kernel).collect());
            }
            "unregistered" => _ = self.unregistered_launches.insert(words.next()?.to_owned()),
            _ => return None,
        }
        Some(())
    }
}

impl fmt::Display for FileFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (arch, kernels) in &self.idle_kernels {
            write!(f, "idle {arch}")?;
            for Kernel { symbol, body } in kernels {
                write!(f, " {}{symbol}", if *body == Body::WritesNothing { "?" } else { "" })?;
            }
            writeln!(f)?;
        }
        for name in &self.unregistered_launches {
            writeln!(f, "unregistered {name}")?;
        }
        Ok(())
    }
}
