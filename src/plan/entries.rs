//! From the entries of a list to what is asked for each target, and which targets then get PTX.

use std::collections::{BTreeMap, BTreeSet};

use super::unsupported::unsupported;
use super::{
    Abilities, PackagePlan, PtxPolicy, Request, Targets, WantedGpu, list_name, named_archs,
};
use crate::arch::{Arch, ArchEntry, Form, Selection, Variant};
use crate::error::{Code, Error, Origin, Result, Sourced, listed};

pub(super) type RequestedTargets = BTreeMap<Arch, RequestedTarget>;

/// All that the lists say about one target.
#[derive(Clone, Debug)]
pub(super) struct RequestedTarget {
    pub sass: bool,
    pub ptx: bool,
    /// The policy may add PTX: not every entry for it is `-real`.
    pub open_to_ptx: bool,
    origin: Origin,
}

#[derive(Default)]
pub(super) struct Expanded {
    pub requested: RequestedTargets,
    pub required: Vec<WantedGpu>,
    pub warnings: Vec<String>,
}

pub(super) fn expand(
    request: &Request,
    toolkit: &Abilities,
    native: &[WantedGpu],
) -> Result<Expanded> {
    let mut list = Expanded::default();
    for entry in &request.archs {
        match &entry.value.selection {
            Selection::Archs(archs) => {
                for &arch in archs {
                    if list.can_build(arch, entry, &list_name(request), toolkit)? {
                        list.require(arch, entry.value.form, &entry.origin);
                    }
                }
            }
            keyword @ (Selection::All | Selection::AllMajor) => {
                let mut archs: Vec<Arch> = toolkit.plain_targets().collect();
                if *keyword == Selection::AllMajor {
                    archs.dedup_by_key(|arch| arch.capability.major());
                }
                for arch in archs {
                    list.require(arch, Form::Default, &entry.origin);
                }
            }
            Selection::Native => list.add_native(entry, toolkit, native)?,
        }
    }
    if list.requested.is_empty() {
        return Err(nothing_left(request, toolkit));
    }
    if let PtxPolicy::List(entries) = &request.ptx {
        list.add_ptx_list(entries, toolkit)?;
    }
    let with_sass = list.requested.iter().filter(|(_, target)| target.sass);
    refuse_clash(with_sass.map(|(arch, target)| (*arch, &target.origin)))?;
    Ok(list)
}

impl Expanded {
    fn can_build(
        &mut self,
        arch: Arch,
        entry: &Sourced<ArchEntry>,
        list: &str,
        toolkit: &Abilities,
    ) -> Result<bool> {
        if toolkit.targets.contains(&arch) {
            Ok(true)
        } else if entry.value.optional {
            let text = &entry.value.text;
            self.warnings.push(format!(
                "`{text}`: nvcc {} cannot compile for sm_{arch}, so it is left out",
                toolkit.release
            ));
            Ok(false)
        } else {
            Err(unsupported(arch, entry, list, toolkit))
        }
    }

    fn target(&mut self, arch: Arch, form: Form, origin: &Origin) {
        let blank = || RequestedTarget {
            sass: false,
            ptx: false,
            open_to_ptx: false,
            origin: origin.clone(),
        };
        let target = self.requested.entry(arch).or_insert_with(blank);
        target.sass |= form != Form::PtxOnly;
        target.ptx |= matches!(form, Form::PtxOnly | Form::SassAndPtx);
        target.open_to_ptx |= form != Form::SassOnly;
    }

    fn require(&mut self, arch: Arch, form: Form, origin: &Origin) {
        self.target(arch, form, origin);
        self.required.push(WantedGpu {
            capability: arch.capability,
            name: None,
            origin: Some(origin.clone()),
        });
    }

    fn add_native(
        &mut self,
        entry: &Sourced<ArchEntry>,
        toolkit: &Abilities,
        gpus: &[WantedGpu],
    ) -> Result<()> {
        let nearest = |gpu: &WantedGpu| toolkit.ptx_for(gpu.capability);
        for gpu in gpus {
            let own = Arch::plain(gpu.capability);
            let cannot = format!("`native`: nvcc {} cannot compile for {gpu}", toolkit.release);
            let Some(arch) = nearest(gpu) else {
                if !gpus.iter().any(|other| nearest(other).is_some()) {
                    return Err(unsupported(own, entry, "the list", toolkit));
                }
                self.warnings.push(format!("{cannot}, so that GPU is left out"));
                continue;
            };
            let has_sass = Targets { sass: [arch].into(), ..Targets::default() }
                .cover(gpu.capability, toolkit.release);
            if arch != own {
                let instead = if has_sass {
                    format!("sm_{arch}")
                } else {
                    format!("compute_{arch} PTX, through JIT")
                };
                self.warnings.push(format!("{cannot}, so it gets {instead}"));
            }
            self.target(arch, if has_sass { Form::Default } else { Form::PtxOnly }, &entry.origin);
            self.required.push(WantedGpu { origin: Some(entry.origin.clone()), ..gpu.clone() });
        }
        Ok(())
    }

    fn add_ptx_list(&mut self, entries: &[Sourced<ArchEntry>], toolkit: &Abilities) -> Result<()> {
        for (arch, entry) in named_archs(entries) {
            if let Some(real) = self.requested.get(&arch).filter(|target| !target.open_to_ptx) {
                return Err(Error::new(
                    Code::ConfigInvalid,
                    format!("`ptx` lists {arch}, but `{arch}-real` never gets PTX"),
                )
                .at(&entry.origin)
                .at(&real.origin)
                .help("remove the `-real`, or the entry in `ptx`"));
            }
            if self.can_build(arch, entry, "`ptx`", toolkit)? {
                self.target(arch, Form::PtxOnly, &entry.origin);
            }
        }
        Ok(())
    }
}

impl PackagePlan {
    /// The images for `requested`: those spelt out, and the PTX that `policy` adds.
    pub(super) fn apply(&self, policy: &PtxPolicy, requested: &RequestedTargets) -> Targets {
        let those = |has: fn(&RequestedTarget) -> bool| -> BTreeSet<Arch> {
            requested.iter().filter(|(_, target)| has(target)).map(|(arch, _)| *arch).collect()
        };
        let mut targets =
            Targets { sass: those(|target| target.sass), ptx: those(|target| target.ptx) };
        let open = those(|target| target.open_to_ptx);
        // Only plain PTX reaches later generations, which is what a fallback is for.
        let plain = || open.iter().copied().filter(|arch| arch.is_plain());
        match policy {
            PtxPolicy::None | PtxPolicy::List(_) => {}
            PtxPolicy::All => targets.ptx.extend(&open),
            PtxPolicy::Highest => targets.ptx.extend(plain().next_back()),
            PtxPolicy::Auto => {
                targets.ptx.extend(plain().next_back());
                // In ascending order, so that PTX added for one hole also closes those above it.
                for &gpu in &self.known {
                    if !targets.cover(gpu, self.toolkit.release) {
                        targets.ptx.extend(plain().rfind(|arch| arch.ptx_fits(gpu)));
                    }
                }
            }
        }
        targets
    }
}

fn nothing_left(request: &Request, toolkit: &Abilities) -> Error {
    let entries = listed(request.archs.iter().map(|entry| format!("`{}`", entry.value.text)), "or");
    let error = Error::new(
        Code::ArchUnsupported,
        format!("nvcc {} cannot compile for {entries}", toolkit.release),
    )
    .note(format!("this is {}", toolkit.identity))
    .help(format!(
        "add one that it can to {}: {}",
        list_name(request),
        listed(toolkit.plain_targets(), "or")
    ));
    request.archs.iter().take(1).fold(error, |error, entry| error.at(&entry.origin))
}

/// nvcc makes the same SASS for `100` and `100f`, and stops at the duplicate only after compiling both.
pub(crate) fn refuse_clash<'a>(sass: impl Iterator<Item = (Arch, &'a Origin)>) -> Result<()> {
    let sass: Vec<_> = sass.collect();
    for (family, origin) in sass.iter().filter(|(arch, _)| arch.variant == Variant::Family) {
        let plain = Arch::plain(family.capability);
        if let Some((_, other)) = sass.iter().find(|(arch, _)| *arch == plain) {
            return Err(Error::new(Code::ArchInvalid, format!("`{plain}` and `{family}` cannot be built together"))
                .at(other)
                .at(origin)
                .note("their SASS runs on the same GPUs, and nvcc refuses to embed both")
                .help(format!("keep `{family}`, and write `compute_{plain}` in place of `{plain}` if you want its PTX")));
        }
    }
    Ok(())
}
