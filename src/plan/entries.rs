//! Expanding the entries of a list into targets, and choosing which targets get PTX.

use std::collections::{BTreeMap, BTreeSet};

use super::own::OwnTargets;
use super::unsupported::unsupported;
use super::{
    Abilities, PackagePlan, PtxPolicy, Request, Targets, WantedGpu, list_name, named_archs,
};
use crate::arch::{Arch, ArchEntry, Capability, Form, Selection, Variant};
use crate::error::{Code, Error, Origin, Result, Sourced, listed};

pub(super) type RequestedTargets = BTreeMap<Arch, RequestedTarget>;

/// What `archs` and `ptx` ask for one target.
#[derive(Clone, Debug)]
pub(super) struct RequestedTarget {
    pub sass: bool,
    pub ptx: bool,
    /// The PTX policy may add PTX for this target, because not all of its entries are `-real`.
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
    let (mut list, own) = (Expanded::default(), OwnTargets::new(request, toolkit));
    let mut without_ptx = Vec::new();
    for entry in &request.archs {
        if entry.value.selection == Selection::Native {
            list.add_native(entry, &own, toolkit, native)?;
        }
        let (form, origin) = (entry.value.form, &entry.origin);
        for arch in selected(&entry.value, toolkit) {
            let gpu = arch.capability;
            let takes_own = arch.is_plain() && matches!(form, Form::Default | Form::SassAndPtx);
            if takes_own && own.of(gpu).iter().any(|(arch, _)| !arch.is_plain()) {
                list.add_own(&own, gpu, origin);
                if form == Form::SassAndPtx && toolkit.targets.contains(&arch) {
                    list.target(arch, Form::PtxOnly, origin);
                } else {
                    without_ptx.push(gpu);
                }
            } else if list.can_build(arch, entry, &list_name(request), request, toolkit)? {
                list.target(arch, form, origin);
                list.warnings.extend(if takes_own { own.loss(gpu) } else { None });
            } else {
                continue;
            }
            list.required.push(WantedGpu {
                capability: gpu,
                name: None,
                origin: Some(origin.clone()),
            });
        }
    }
    for gpu in without_ptx {
        list.add_ptx_after(&own, gpu);
    }
    if list.requested.is_empty() {
        return Err(nothing_left(request, toolkit));
    }
    if let PtxPolicy::List(entries) = &request.ptx {
        list.add_ptx_list(entries, request, toolkit)?;
    }
    let with_sass = list.requested.iter().filter(|(_, target)| target.sass);
    refuse_clash(with_sass.map(|(arch, target)| (*arch, &target.origin)))?;
    Ok(list)
}

/// The targets that an entry stands for with this toolkit. The result is empty for `native`, whose
/// targets depend on the machine.
pub(super) fn selected(entry: &ArchEntry, toolkit: &Abilities) -> Vec<Arch> {
    let mut archs = Vec::from_iter(toolkit.plain_targets());
    match entry.selection {
        Selection::All => {}
        Selection::AllMajor => archs.dedup_by_key(|arch| arch.capability.major()),
        Selection::Archs(_) | Selection::Native => archs = entry.archs().to_vec(),
    }
    archs
}

impl Expanded {
    fn can_build(
        &mut self,
        arch: Arch,
        entry: &Sourced<ArchEntry>,
        list: &str,
        request: &Request,
        toolkit: &Abilities,
    ) -> Result<bool> {
        if toolkit.targets.contains(&arch) {
            Ok(true)
        } else if entry.value.optional || request.can_do_without(arch) {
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

    pub fn target(&mut self, arch: Arch, form: Form, origin: &Origin) {
        let target = RequestedTarget {
            sass: form != Form::PtxOnly,
            ptx: matches!(form, Form::PtxOnly | Form::SassAndPtx),
            open_to_ptx: form != Form::SassOnly,
            origin: origin.clone(),
        };
        self.add(arch, target);
    }

    fn add(&mut self, arch: Arch, more: RequestedTarget) {
        let target = self.requested.entry(arch).or_insert_with(|| more.clone());
        target.sass |= more.sass;
        target.ptx |= more.ptx;
        target.open_to_ptx |= more.open_to_ptx;
    }

    /// Adds the package's own targets for a GPU that `origin` asks for.
    fn add_own(&mut self, own: &OwnTargets<'_>, gpu: Capability, origin: &Origin) {
        for (arch, target) in own.of(gpu) {
            self.add(arch, RequestedTarget { origin: origin.clone(), ..target.clone() });
        }
    }

    /// Adds PTX for the GPUs after `gpu`. A plain arch would have given them its own PTX, but the
    /// package's `a` or `f` target has replaced it. So they get the PTX that the package's own list
    /// gives them, unless the new list has a nearer plain arch.
    fn add_ptx_after(&mut self, own: &OwnTargets<'_>, gpu: Capability) {
        let Some((later, target)) = own.ptx_after(gpu) else { return };
        let mut others = self.requested.range(later..);
        if target.ptx
            || !others.any(|(arch, it)| arch.is_plain() && it.open_to_ptx && arch.ptx_fits(gpu))
        {
            self.add(later, RequestedTarget { sass: false, ..target.clone() });
        }
    }

    fn add_native(
        &mut self,
        entry: &Sourced<ArchEntry>,
        own: &OwnTargets<'_>,
        toolkit: &Abilities,
        gpus: &[WantedGpu],
    ) -> Result<()> {
        let nearest = |gpu: &WantedGpu| toolkit.ptx_for(gpu.capability);
        for gpu in gpus {
            let exact = Arch::plain(gpu.capability);
            let cannot = format!("`native`: nvcc {} cannot compile for {gpu}", toolkit.release);
            let Some(arch) = nearest(gpu) else {
                if !gpus.iter().any(|other| nearest(other).is_some()) {
                    return Err(unsupported(exact, entry, "the list", toolkit));
                }
                self.warnings.push(format!("{cannot}, so that GPU is left out"));
                continue;
            };
            self.required.push(WantedGpu { origin: Some(entry.origin.clone()), ..gpu.clone() });
            if !own.of(gpu.capability).is_empty() {
                self.add_own(own, gpu.capability, &entry.origin);
                continue;
            }
            self.warnings.extend(own.loss(gpu.capability));
            let has_sass = Targets { sass: [arch].into(), ..Targets::default() }
                .cover(gpu.capability, toolkit.release);
            if arch != exact {
                let instead = if has_sass {
                    format!("sm_{arch}")
                } else {
                    format!("compute_{arch} PTX, through JIT")
                };
                self.warnings.push(format!("{cannot}, so it gets {instead}"));
            }
            self.target(arch, if has_sass { Form::Default } else { Form::PtxOnly }, &entry.origin);
        }
        Ok(())
    }

    fn add_ptx_list(
        &mut self,
        entries: &[Sourced<ArchEntry>],
        request: &Request,
        toolkit: &Abilities,
    ) -> Result<()> {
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
            if self.can_build(arch, entry, "`ptx`", request, toolkit)? {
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
        // Only PTX for a plain arch runs on later generations, so only that can be a fallback.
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
        "add an arch that it supports to {}: {}",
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
