//! The facts about a file that only its compilation shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use super::{Arch, Body, Capability, Image, ImageKind, Kernel, Resources, Signatures};

/// What the compilation of one source revealed, and cannot be read from its output file. The
/// compile cache and the prebuilt index both store these facts as text, one to a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileFacts {
    /// For each arch whose PTX was seen, the kernels that do no work, sorted by symbol.
    pub idle_kernels: BTreeMap<Arch, Vec<Kernel>>,
    /// The resources that ptxas gave the kernels of PTX that has no SASS. The keys are the PTX's
    /// arch and the kernel's symbol, and then the GPU.
    pub assembled: BTreeMap<(Arch, String), BTreeMap<Capability, Resources>>,
    pub host: HostFacts,
    /// Empty unless the unit has `bindings`.
    pub signatures: Signatures,
}

/// What the host code of a library's source does with kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HostFacts {
    /// The kernel templates for which the host code launches an instance that is never registered.
    pub unregistered_launches: BTreeSet<String>,
    /// The launches with a constant block or shared size, apart from those that are sure to fit.
    pub launches: Vec<ConstantLaunch>,
    /// The kernels that the host code opts in to higher limits, named without namespaces or
    /// template arguments. [`HostFacts::ANY_KERNEL`] means that the kernel could not be told.
    pub opt_ins: BTreeSet<(OptIn, String)>,
    /// The parameters whose size in host code is not their size in the PTX.
    pub parameters: BTreeSet<HostParameter>,
}

/// One `<<<…>>>` that is not dead code, with the sizes that the host compiler proved constant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConstantLaunch {
    /// The name of the source or the header, without its folders.
    pub file: String,
    pub line: u32,
    pub callee: Callee,
    pub block: Option<[u32; 3]>,
    pub shared: Option<u32>,
    /// The most dynamic shared memory that the source's own opt-ins give the kernel, if that is proved.
    pub opted_in: Option<u32>,
    /// The source's only opt-ins of this kernel to large shared memory are in other functions,
    /// which make a large launch of their own.
    pub borrows_opt_in: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    /// The symbol of a kernel that this source defines.
    Own(String),
    /// A kernel that another source defines: its symbol, or else its name without namespaces or
    /// template arguments.
    Elsewhere(String),
    /// A pointer that is chosen at run time.
    Unknown,
}

/// An attribute of `cudaFuncSetAttribute` that raises a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OptIn {
    Shared,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostParameter {
    /// The kernel's symbol.
    pub kernel: String,
    /// The parameter's position, counted from 0.
    pub index: usize,
    pub size: u32,
    pub type_name: String,
}

impl HostFacts {
    pub const ANY_KERNEL: &str = "*";
}

impl FileFacts {
    /// Records the bodies of an opened PTX image as those of the SASS for `arch`.
    pub fn note_bodies(&mut self, arch: Arch, ptx: &Image) {
        let idle = ptx.kernels().iter().filter(|kernel| kernel.is_idle());
        self.idle_kernels.insert(arch, idle.map(|it| Kernel::new(&it.symbol, it.body)).collect());
    }

    /// Records what ptxas has made of the kernels of a PTX image.
    pub fn note_assembled(&mut self, image: &Image) {
        let ImageKind::Ptx(arch, _) = image.kind else { return };
        for kernel in image.kernels().iter().filter(|kernel| !kernel.assembled.is_empty()) {
            self.assembled.insert((arch, kernel.symbol.clone()), kernel.assembled.clone());
        }
    }

    /// Adds to an opened image what only its compilation showed: which kernels are empty, and the
    /// resources that ptxas gave the kernels of PTX.
    pub fn complete(&self, image: &mut Image) {
        let Some(arch) = image.kind.arch() else { return };
        let is_assembled = matches!(image.kind, ImageKind::Ptx(..)) && !self.assembled.is_empty();
        for kernel in image.kernels.iter_mut().flatten() {
            if let (Body::Unknown, Some(idle)) = (kernel.body, self.idle_kernels.get(&arch)) {
                let found = idle.binary_search_by(|other| other.symbol.cmp(&kernel.symbol));
                kernel.body = found.map_or(Body::Works, |at| idle[at].body);
            }
            if is_assembled && let Some(gpus) = self.assembled.get(&(arch, kernel.symbol.clone())) {
                kernel.assembled.extend(gpus);
            }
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
        let (word, rest) = line.split_once(' ')?;
        let (mut words, host) = (rest.split(' '), &mut self.host);
        match word {
            "idle" => {
                let arch = Arch::from_name(words.next()?)?;
                let kernel = |word: &str| match word.strip_prefix('?') {
                    Some(symbol) => Kernel::new(symbol, Body::WritesNothing),
                    None => Kernel::new(word, Body::Empty),
                };
                self.idle_kernels.insert(arch, words.map(kernel).collect());
            }
            "assembled" => {
                let key = (Arch::from_name(words.next()?)?, words.next()?.to_owned());
                let gpu = Capability::from_dotted(words.next()?)?;
                let (registers, shared) = (number(&mut words)?, number(&mut words)?);
                let stack = number(&mut words)?;
                let resources = Resources { registers, shared, stack, ..Resources::default() };
                self.assembled.entry(key).or_default().insert(gpu, resources);
            }
            "signature" => {
                let mut parts = rest.splitn(3, ' ');
                let archs = parts.next()?.split(',').filter(|it| *it != "-").map(Arch::from_name);
                let (archs, symbol) = (archs.collect::<Option<Vec<_>>>()?, parts.next()?);
                self.signatures.add(parts.next()?.to_owned(), symbol, archs);
            }
            "unregistered" => _ = host.unregistered_launches.insert(rest.to_owned()),
            "launch" => host.launches.push(ConstantLaunch::parse(rest)?),
            "shared-opt-in" => _ = host.opt_ins.insert((OptIn::Shared, rest.to_owned())),
            "cluster-opt-in" => _ = host.opt_ins.insert((OptIn::Cluster, rest.to_owned())),
            "parameter" => {
                let kernel = words.next()?.to_owned();
                let (index, size) = (number(&mut words)?, number(&mut words)?);
                let type_name = Vec::from_iter(words).join(" ");
                host.parameters.insert(HostParameter { kernel, index, size, type_name });
            }
            _ => return None,
        }
        Some(())
    }
}

fn number<'a, T: FromStr>(words: &mut impl Iterator<Item = &'a str>) -> Option<T> {
    words.next()?.parse().ok()
}

impl fmt::Display for FileFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (arch, kernels) in &self.idle_kernels {
            write!(f, "idle {arch}")?;
            for Kernel { symbol, body, .. } in kernels {
                write!(f, " {}{symbol}", if *body == Body::WritesNothing { "?" } else { "" })?;
            }
            writeln!(f)?;
        }
        for ((arch, symbol), gpus) in &self.assembled {
            for (gpu, Resources { registers, shared, stack, .. }) in gpus {
                writeln!(f, "assembled {arch} {symbol} {gpu} {registers} {shared} {stack}")?;
            }
        }
        for (line, definition) in &self.signatures.0 {
            let archs = Vec::from_iter(definition.archs.iter().map(Arch::to_string)).join(",");
            let archs = if archs.is_empty() { "-" } else { &archs };
            writeln!(f, "signature {archs} {} {line}", definition.symbol)?;
        }
        let HostFacts { unregistered_launches, launches, opt_ins, parameters } = &self.host;
        for name in unregistered_launches {
            writeln!(f, "unregistered {name}")?;
        }
        for launch in launches {
            writeln!(f, "launch {launch}")?;
        }
        for (opt_in, name) in opt_ins {
            let word = if *opt_in == OptIn::Shared { "shared" } else { "cluster" };
            writeln!(f, "{word}-opt-in {name}")?;
        }
        for HostParameter { kernel, index, size, type_name } in parameters {
            writeln!(f, "parameter {kernel} {index} {size} {type_name}")?;
        }
        Ok(())
    }
}

impl ConstantLaunch {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.splitn(7, ' ');
        let callee = match words.next()? {
            "?" => Callee::Unknown,
            word => match word.strip_prefix('?') {
                Some(name) => Callee::Elsewhere(name.to_owned()),
                None => Callee::Own(word.to_owned()),
            },
        };
        let sides = &mut words.next()?.split(',');
        let mut block = || Some([number(sides)?, number(sides)?, number(sides)?]);
        let (block, shared, opted_in) = (block(), number(&mut words), number(&mut words));
        let (borrows_opt_in, line) = (number(&mut words)?, number(&mut words)?);
        let file = words.next()?.to_owned();
        Some(ConstantLaunch { file, line, callee, block, shared, opted_in, borrows_opt_in })
    }
}

impl fmt::Display for ConstantLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.callee {
            Callee::Own(symbol) => f.write_str(symbol)?,
            Callee::Elsewhere(name) => write!(f, "?{name}")?,
            Callee::Unknown => f.write_str("?")?,
        }
        let block = self.block.map_or("?".to_owned(), |[x, y, z]| format!("{x},{y},{z}"));
        let [shared, opted_in] = [self.shared, self.opted_in]
            .map(|size| size.map_or("?".to_owned(), |bytes| bytes.to_string()));
        write!(
            f,
            " {block} {shared} {opted_in} {} {} {}",
            self.borrows_opt_in, self.line, self.file
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fact_survives_as_text() {
        let text = "idle 80 ?check empty\nassembled 75 k 9.0 72 400 32\nsignature 75,80 _Z1kv kernel k()\nunregistered k\n\
            launch _Z1kPi 32,8,2 ? 0 false 7 two words.cu\nlaunch ?k ? 65536 ? true 9 k.cuh\n\
            launch ? 2048,1,1 0 ? false 1 k.cu\nshared-opt-in *\ncluster-opt-in k\nparameter k 1 16 Job<int, 2>\n";
        let facts = FileFacts::parse(text).unwrap();
        assert_eq!(facts.to_string(), text);
        assert_eq!(facts.host.launches[0].block, Some([32, 8, 2]));
        assert_eq!(facts.host.launches[1].callee, Callee::Elsewhere("k".to_owned()));
    }
}
