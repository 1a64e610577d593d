//! What a package asks for, as plain values: `config` gathers them, `plan` and `verify` decide on them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use crate::arch::{Arch, ArchEntry, Capability, CudaVersion, Form};
use crate::coverage::{KernelPattern, Launch, Scope};
use crate::error::{Origin, Sourced};
use crate::gpu::{Gpu, Machine};

/// The GPUs that a package is for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub archs: Vec<Sourced<ArchEntry>>,
    /// The list is the end user's, from a variable or an option, and not the author's.
    pub overridden: bool,
    /// The package's `archs` and `ptx` list, if another list has replaced them.
    pub own_archs: Vec<Sourced<ArchEntry>>,
    /// The file of the workspace whose `[env]` gives the list, if one does.
    pub list_file: Option<PathBuf>,
    pub ptx: PtxPolicy,
    pub gpus: Vec<WantedGpu>,
    pub min_driver: Option<Sourced<CudaVersion>>,
    pub local_gpu: LocalGpu,
    /// The setting that asks to build for this machine's GPUs instead of the list, if there is one.
    pub prefer_native: Option<Origin>,
    /// The keys, among `gpus` and `min-driver`, that this workspace member has lost because a
    /// variable from outside the workspace replaced its list.
    pub dropped_keys: Vec<String>,
    /// The package came from a registry or git, so `gpus` and `min-driver` cannot fail its build.
    pub is_downloaded: bool,
    /// This machine's GPUs, if `cargo install` is building a downloaded package for it.
    pub installed_for: Option<Vec<Capability>>,
}

/// A GPU that must be covered.
#[derive(Clone, Debug)]
pub(crate) struct WantedGpu {
    pub capability: Capability,
    /// What the user or the driver calls it, if not by its number.
    pub name: Option<String>,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum PtxPolicy {
    #[default]
    Auto,
    Highest,
    All,
    None,
    List(Vec<Sourced<ArchEntry>>),
}

/// How many of this machine's GPUs must be covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LocalGpu {
    #[default]
    Any,
    All,
    Warn,
    Ignore,
}

/// Which of the package's GPUs one library or module is for.
#[derive(Clone, Debug)]
pub(crate) struct UnitRequest {
    pub name: Sourced<String>,
    pub limit: ArchLimit,
    pub optional: bool,
    pub required_kernels: Vec<Sourced<RequiredKernel>>,
    pub launches: Vec<Sourced<RequiredLaunch>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum ArchLimit {
    #[default]
    None,
    MinArch(Sourced<Capability>),
    Only(Vec<Sourced<ArchEntry>>),
}

#[derive(Clone, Debug)]
pub(crate) struct RequiredKernel {
    pub pattern: KernelPattern,
    pub floor: Capability,
}

/// A line of the `launch` table.
#[derive(Clone, Debug)]
pub(crate) struct RequiredLaunch {
    pub pattern: KernelPattern,
    pub launch: Launch,
    /// From `min-arch`: the host does not launch these kernels on a lower GPU.
    pub floor: Option<Capability>,
}

impl RequiredLaunch {
    pub fn is_for(&self, gpu: Capability) -> bool {
        self.floor.is_none_or(|floor| floor <= gpu)
    }
}

impl UnitRequest {
    /// The targets of `only` whose GPUs are outside `scope`, and which were therefore not built.
    /// Optional targets are left out, and an optional unit has none.
    pub fn unbuilt(&self, scope: &Scope) -> Vec<Arch> {
        let ArchLimit::Only(list) = &self.limit else { return Vec::new() };
        let needed = named_archs(list).filter(|(_, entry)| !self.optional && !entry.value.optional);
        needed.map(|(arch, _)| arch).filter(|arch| !scope.includes(arch.capability)).collect()
    }
}

impl WantedGpu {
    pub fn all_of(machine: &Machine) -> Vec<WantedGpu> {
        let wanted = |Gpu { capability, name }| WantedGpu {
            capability,
            name,
            origin: machine.gpus_origin.clone(),
        };
        machine.gpus.iter().cloned().map(wanted).collect()
    }
}

impl Request {
    /// The value of `min-driver`.
    pub fn oldest_driver(&self) -> Option<CudaVersion> {
        self.min_driver.as_ref().map(|driver| driver.value)
    }

    /// The required GPUs that are known without a toolkit: those of `gpus`, and those that `archs`
    /// names without a `?`.
    pub fn named_gpus(&self) -> Vec<Capability> {
        let archs = named_archs(&self.archs).filter(|(_, entry)| !entry.value.optional);
        let gpus = self.gpus.iter().map(|gpu| gpu.capability);
        Vec::from_iter(BTreeSet::from_iter(archs.map(|(arch, _)| arch.capability).chain(gpus)))
    }

    /// Whether a target that the toolkit lacks may be left out, because `cargo install` is building
    /// for a machine without that GPU.
    pub(super) fn can_do_without(&self, arch: Arch) -> bool {
        self.installed_for.as_ref().is_some_and(|gpus| !gpus.contains(&arch.capability))
    }

    /// Replaces the list of archs to compile. `gpus` and `min-driver` are still checked.
    pub fn replace_archs(&mut self, archs: Vec<Sourced<ArchEntry>>) {
        let replaced = std::mem::replace(&mut self.archs, archs);
        if !self.overridden {
            self.own_archs = replaced;
        }
        if let PtxPolicy::List(entries) = &self.ptx {
            for Sourced { value, origin } in entries {
                self.own_archs.push(origin.of(ArchEntry { form: Form::PtxOnly, ..value.clone() }));
            }
            self.ptx = PtxPolicy::Auto;
        }
        self.overridden = true;
        self.list_file = None;
        self.prefer_native = None;
    }

    /// Keeps the GPUs of the package's own `archs` required after the workspace's list has replaced
    /// it. This is for a package that compiles nothing, whose `archs` only says which GPUs must be
    /// covered.
    pub fn require_own_archs(&mut self) {
        let is_required = |entry: &ArchEntry| self.list_file.is_some() && !entry.optional;
        let own = named_archs(&self.own_archs).filter(|(_, entry)| is_required(&entry.value));
        let wanted = own.map(|(arch, entry)| WantedGpu {
            capability: arch.capability,
            name: None,
            origin: Some(entry.origin.clone()),
        });
        self.gpus.extend(Vec::from_iter(wanted));
    }

    /// Replaces the author's list with the end user's, and drops `gpus` and `min-driver`. Those
    /// keys say what the author ships for, and must not block a user's own build.
    pub fn override_archs(&mut self, archs: Vec<Sourced<ArchEntry>>) {
        self.replace_archs(archs);
        self.gpus.clear();
        self.min_driver = None;
    }
}

/// The targets that a list names, each with its entry. Keywords such as `all` and `native` name
/// none.
pub(crate) fn named_archs(
    list: &[Sourced<ArchEntry>],
) -> impl Iterator<Item = (Arch, &Sourced<ArchEntry>)> {
    list.iter().flat_map(|entry| entry.value.archs().iter().map(move |&arch| (arch, entry)))
}

impl fmt::Display for WantedGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.capability),
            None => write!(f, "GPU {}", crate::arch::describe_gpu(self.capability)),
        }
    }
}
