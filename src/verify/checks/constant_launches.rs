//! Checks a library's `<<<…>>>` whose block size or shared size is a constant.
//!
//! The host may choose among launches at run time, depending on the GPU. So only a launch that fits
//! no listed GPU is an error. A launch that fits some is a warning, until a line of the `launch`
//! table says which size the GPUs must take.

use std::collections::BTreeSet;

use super::launch_report::{Outcomes, refuse};
use super::{OnGpu, Subject};
use crate::arch::{Callee, Capability, ConstantLaunch, DEFAULT_SHARED, HostFacts, Linkage, OptIn};
use crate::compile::sets_attributes;
use crate::config::Allowance;
use crate::coverage::{
    Fit, Launch, LoadedKernel, Misfit, instance_name, may_call, source_name, unqualified,
};
use crate::error::{Code, Error, Result};
use crate::plan::RequiredLaunch;
use crate::read::host_objects;
use crate::verify::unit::ReadFile;
use crate::verify::{Findings, Provenance, Source, UnitFile};

/// One launch under check.
struct Site<'a> {
    subject: &'a Subject<'a>,
    read: &'a ReadFile<'a>,
    source: &'a Source,
    found: &'a ConstantLaunch,
    /// The kernel's symbol, or else its name.
    kernel: Option<&'a str>,
    has_unread_opt_in: bool,
}

pub(super) fn constant_launches_fit(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    // A launch in a template or a header is reported once for each kind of result.
    let (mut reported, mut unread) = (BTreeSet::new(), None);
    for read in &subject.read.files {
        tell_of_unseen_launches(subject, read, findings);
        for source in &read.file.sources {
            for found in &source.facts.host.launches {
                let kernel = match &found.callee {
                    Callee::Own(name) | Callee::Elsewhere(name) => Some(name.as_str()),
                    Callee::Unknown => None,
                };
                let mut own = Findings::default();
                let has_unread_opt_in = *unread.get_or_insert_with(|| has_unread_opt_in(subject));
                let site = Site { subject, read, source, found, kernel, has_unread_opt_in };
                site.check(&mut own);
                let kind = (own.errors.len(), own.warnings.len());
                let place = (site.is_in_source().then_some(&source.name), &found.file, found.line);
                if reported.insert((
                    place,
                    kernel.map(source_name),
                    found.block,
                    found.shared,
                    kind,
                )) {
                    findings.errors.append(&mut own.errors);
                    findings.warnings.append(&mut own.warnings);
                }
            }
        }
    }
    Ok(())
}

fn files<'a>(subject: &Subject<'a>) -> impl Iterator<Item = &'a UnitFile> + use<'a> {
    subject.units.iter().flat_map(|read| &read.unit.files)
}

/// Whether a C or C++ source of the package may make an opt-in. The text of such sources is not
/// read, so any object that imports a function which sets attributes counts.
fn has_unread_opt_in(subject: &Subject<'_>) -> bool {
    files(subject).any(|file| {
        let sources = file.sources.iter().filter(|source| !source.is_cuda);
        let unread = BTreeSet::from_iter(sources.filter_map(|source| source.member.as_ref()));
        !unread.is_empty()
            && host_objects(file.bytes()).any(|(member, object)| {
                unread.contains(&member)
                    && object.is_none_or(|it| it.undefined_symbols().any(sets_attributes))
            })
    })
}

fn tell_of_unseen_launches(subject: &Subject<'_>, read: &ReadFile<'_>, findings: &mut Findings) {
    let allowance = Allowance::LaunchLimit;
    if read.file.provenance == Provenance::OtherTool
        && !subject.verifier.allowed.contains(&allowance)
        && read.with_code().any(|(container, info)| container.registered && info.has_kernels)
    {
        findings.notices.push(format!(
            "the launches in the host code of `{}` were not checked against the GPUs' limits, because another tool compiled it; set `allow = [\"{}\"]` to accept that",
            subject.read.name(),
            allowance.name()
        ));
    }
}

impl Site<'_> {
    fn check(&self, findings: &mut Findings) {
        let launch = Launch {
            opted_in: self.opted_in(),
            lacks_cluster_opt_in: self.lacks(OptIn::Cluster),
            ..Launch::new(self.found.block, self.found.shared)
        };
        let outcomes = self.outcomes(&launch);
        let name = self.name();
        // If a line of the `launch` table states these sizes, the table's check reports any doubt.
        let covers = |line: &RequiredLaunch| {
            (line.launch.threads.is_some() || launch.threads.is_none())
                && (line.launch.shared.is_some() || launch.shared <= Some(0))
        };
        if let Some(doubt) = outcomes.doubt(&name).filter(|_| !self.lines().any(covers)) {
            findings.warnings.push(doubt);
        }
        if let (Some(gpus), Some(misfit)) =
            (outcomes.failing_gpus(), outcomes.tightest().first().copied())
        {
            let fits_none = outcomes.first_possible().is_none();
            if fits_none && !self.fits_a_gpu_of_the_author(&launch, misfit) {
                let mut error = Error::new(Code::LaunchLimit, format!("{name} fits no listed GPU"));
                if matches!(misfit, Misfit::SharedOptIn { opted_in: 0, .. })
                    && !self.lacks(OptIn::Shared)
                {
                    error = error.note("each opt-in in this source is for another kernel or another instance of the template, or is in code that the source never uses");
                }
                return refuse(
                    self.subject,
                    self.advise_on_list(outcomes.explain(error), misfit),
                    findings,
                );
            } else if let Some(misfit) =
                outcomes.tightest().into_iter().find(|&it| !self.is_settled(it))
            {
                let error =
                    Error::new(Code::LaunchLimit, format!("{name} does not fit GPU {gpus}"));
                let error =
                    self.advise_on_line(outcomes.explain(error), &launch, misfit, &outcomes);
                findings.warnings.push(error.into_warning());
            }
        }
        if self.borrows_opt_in() {
            let alone = self.outcomes(&Launch { opted_in: Some(0), ..launch });
            let mut misfits = alone.fails().map(|(_, misfit)| misfit);
            if let Some(misfit) = misfits.find(|it| matches!(it, Misfit::SharedOptIn { .. })) {
                findings.warnings.push(format!(
                    "{name} needs the opt-in for more than {} KiB of shared memory, and the only opt-in is in another function, which may not have run yet; {}",
                    DEFAULT_SHARED >> 10,
                    misfit.fix()
                ));
            }
        }
    }

    fn is_in_source(&self) -> bool {
        self.source.name.rsplit(['/', '\\']).next() == Some(&self.found.file)
    }

    fn name(&self) -> String {
        let ConstantLaunch { file, line, .. } = self.found;
        let kernel =
            self.kernel.map(|it| format!(" of `{}`", instance_name(it))).unwrap_or_default();
        let source = &self.source.name;
        if self.is_in_source() {
            format!("the launch{kernel} at {source}:{line}")
        } else {
            format!("the launch{kernel} at {file}:{line}, which `{source}` includes,")
        }
    }

    fn outcomes(&self, launch: &Launch) -> Outcomes {
        let mut outcomes = Outcomes::default();
        for on_gpu @ OnGpu { gpu, kernels } in &self.subject.listed {
            let candidates = Vec::from_iter(self.candidates(on_gpu));
            let fit = |loaded: &LoadedKernel<'_>| match loaded.can_launch(launch) {
                // `kernel_limits` reports the other failures of `can_launch`, once for each kernel.
                fit @ Fit::Fails(Misfit::ClusterOptIn { .. }) => fit,
                _ => loaded.takes(launch),
            };
            let due =
                candidates.iter().filter(|it| !self.subject.is_exempt(&it.kernel.symbol, *gpu));
            // If several kernels have the name, the launch may mean any of them, so the best fit
            // counts.
            if let Some(best) = due.map(fit).reduce(Fit::or) {
                outcomes.push(*gpu, best);
            } else if candidates.is_empty()
                && !kernels.is_empty()
                && !matches!(self.found.callee, Callee::Own(_))
            {
                outcomes.push(*gpu, launch.fit(*gpu, 0));
            }
        }
        outcomes
    }

    /// The kernels on this GPU that the launch may mean. A kernel of the launch's own source must
    /// come from that source's container, because two sources can have static kernels with one
    /// symbol.
    fn candidates<'a>(&'a self, on_gpu: &'a OnGpu<'a>) -> impl Iterator<Item = LoadedKernel<'a>> {
        on_gpu.kernels.iter().filter_map(|&(choice, loaded)| {
            let container = &self.read.containers[choice.container];
            let may_hold_it = !matches!(self.found.callee, Callee::Own(_))
                || container.linkage == Linkage::DeviceLink
                || container.member == self.source.member;
            (may_hold_it && may_call(&self.found.callee, &loaded.kernel.symbol)).then_some(loaded)
        })
    }

    /// The lines of the `launch` table that name the kernel.
    fn lines(&self) -> impl Iterator<Item = &RequiredLaunch> {
        let kernels = self.subject.listed.iter().flat_map(|on_gpu| self.candidates(on_gpu));
        let symbols = BTreeSet::from_iter(kernels.map(|loaded| &loaded.kernel.symbol));
        symbols.into_iter().flat_map(|symbol| self.subject.lines_for(symbol))
    }

    /// Whether the `launch` table states a size for the resource that does not fit. The table's
    /// size is then checked in place of this launch's.
    fn is_settled(&self, misfit: Misfit) -> bool {
        self.lines().any(|line| match misfit {
            Misfit::Shared { .. } | Misfit::SharedOptIn { .. } => line.launch.shared.is_some(),
            _ => line.launch.threads.is_some(),
        })
    }

    /// The sources of the package that may opt the kernel in.
    fn opting_in(&self, opt_in: OptIn) -> impl Iterator<Item = &Source> {
        let name = self.kernel.map(|kernel| unqualified(&source_name(kernel)).to_owned());
        let is_for_it = move |(kind, kernel): &(OptIn, String)| {
            *kind == opt_in
                && (kernel == HostFacts::ANY_KERNEL || name.as_ref().is_none_or(|it| it == kernel))
        };
        let sources = files(self.subject).flat_map(|file| &file.sources);
        sources.filter(move |it| it.facts.host.opt_ins.iter().any(&is_for_it))
    }

    /// Whether the kernel is known to have no such opt-in. That is never known for a kernel from
    /// outside the unit, because another crate may opt it in.
    fn lacks(&self, opt_in: OptIn) -> bool {
        let is_ours = self.subject.listed.iter().any(|it| self.candidates(it).next().is_some());
        is_ours && self.opting_in(opt_in).next().is_none() && !self.has_unread_opt_in
    }

    /// Whether no source but the launch's own may opt the kernel in to large shared memory.
    fn opts_in_alone(&self) -> bool {
        self.opting_in(OptIn::Shared).all(|source| std::ptr::eq(source, self.source))
            && !self.has_unread_opt_in
    }

    /// The most dynamic shared memory that the package opts the kernel in to, if that is known.
    fn opted_in(&self) -> Option<u32> {
        if self.lacks(OptIn::Shared) {
            return Some(0);
        }
        self.found.opted_in.filter(|_| self.opts_in_alone())
    }

    fn borrows_opt_in(&self) -> bool {
        self.found.borrows_opt_in
            && self.opts_in_alone()
            && !self.lines().any(|line| line.launch.shared >= self.found.shared)
    }

    /// Whether the launch fits a GPU of the author's list that this build leaves out. The author
    /// then got only a warning, so a user who cannot edit the package must not get an error.
    fn fits_a_gpu_of_the_author(&self, launch: &Launch, misfit: Misfit) -> bool {
        let Misfit::Shared { static_shared, .. } = misfit else { return false };
        let fits = |gpu: Capability| launch.fit(gpu, static_shared) == Fit::Fits;
        self.subject.verifier.package.authors_gpus().into_iter().any(fits)
    }

    fn advise_on_list(&self, error: Error, misfit: Misfit) -> Error {
        let package = self.subject.verifier.package;
        if !package.request.overridden
            || !matches!(misfit, Misfit::Registers { .. } | Misfit::Shared { .. })
        {
            return error;
        }
        let widen = match package.replaced {
            Some(_) => "build for the whole list with FATBIN_NATIVE=0".to_owned(),
            None => format!("add one of them to {}", package.list_name()),
        };
        error.help(format!("or, if the program makes this launch only on other GPUs, {widen}"))
    }

    fn advise_on_line(
        &self,
        error: Error,
        launch: &Launch,
        misfit: Misfit,
        outcomes: &Outcomes,
    ) -> Error {
        let Some(kernel) = self.kernel else { return error };
        let name = instance_name(kernel);
        let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let key = if is_bare { name } else { format!("{name:?}") };
        let size = |amount: u32| match misfit {
            Misfit::Shared { .. } if amount.is_multiple_of(1024) => {
                format!("shared = \"{}KiB\"", amount >> 10)
            }
            Misfit::Shared { .. } => format!("shared = {amount}"),
            _ => format!("threads = {amount}"),
        };
        let asked =
            if matches!(misfit, Misfit::Shared { .. }) { launch.shared } else { launch.threads };
        let (asked, most) = (size(asked.unwrap_or_default()), size(misfit.most()));
        let table = format!("[package.metadata.cuda.libs.{}.launch]", self.subject.read.name());
        error.help(match outcomes.floor() {
            Some(floor) => format!(
                "or, if the host makes this launch only on newer GPUs, add `{key} = {{ {asked}, min-arch = \"{}\" }}` to `{table}`",
                floor.number()
            ),
            None => format!(
                "to require this launch to fit on every GPU, add `{key} = {{ {asked} }}` to `{table}`; if the host chooses the size at run time, state a size that every GPU must take, such as `{most}`"
            ),
        })
    }
}
