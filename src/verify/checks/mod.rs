//! The list of checks on a build's units. Each adds to the findings, and none stops the others.

mod constant_launches;
mod gpus;
mod images;
mod kernel_limits;
mod launch_report;
mod launch_table;
mod local_jit;

use std::collections::BTreeMap;

use super::host_code::{Library, duplicate_symbols, shared_launcher, unregistered_launches};
use super::required_kernels::{empty_kernels, missing_kernel};
use super::unit::ReadUnit;
use super::{Findings, Provenance, UnitVerifier};
use crate::arch::{Body, Capability, Linkage};
use crate::config::Allowance;
use crate::coverage::{Choice, Deployment, LoadedKernel, Program, source_name};
use crate::error::{Code, Result, some_of};
use crate::plan::RequiredLaunch;

/// One unit under check.
struct Subject<'a> {
    verifier: &'a UnitVerifier<'a>,
    read: &'a ReadUnit<'a>,
    /// All the units that are built together, including this one.
    units: &'a [ReadUnit<'a>],
    program: &'a Program,
    /// One for each listed GPU, in ascending order.
    listed: Vec<OnGpu<'a>>,
}

/// The kernels that a GPU gets, each with its image. A GPU that the unit is not meant for has none.
struct OnGpu<'a> {
    gpu: Capability,
    kernels: Vec<(Choice, LoadedKernel<'a>)>,
}

impl<'a> OnGpu<'a> {
    fn new(program: &'a Program, gpu: Capability) -> Self {
        let judgement = program.judge(Deployment::new(gpu, None));
        OnGpu { gpu, kernels: program.loaded_kernels(&judgement).collect() }
    }
}

impl Subject<'_> {
    /// The lines of the `launch` table that name a kernel.
    fn lines_for(&self, symbol: &str) -> impl Iterator<Item = &RequiredLaunch> {
        let lines = self.read.unit.launches.iter().map(|line| &line.value);
        lines.filter(move |line| line.pattern.matches(symbol))
    }

    /// Whether a `min-arch` in the `launch` table says that the kernel is not launched on this GPU.
    fn is_exempt(&self, symbol: &str, gpu: Capability) -> bool {
        self.lines_for(symbol).any(|line| !line.is_for(gpu))
    }
}

/// A check returns `Err` only if it cannot read a file or run a tool. It adds the unit's faults to
/// the findings.
type Check = fn(&Subject<'_>, &mut Findings) -> Result<()>;

const UNIT_CHECKS: [Check; 14] = [
    images::has_device_code,
    images::has_planned_images,
    images::defines_what_it_calls,
    images::fits_in_a_binary,
    gpus::serves_required_gpus,
    gpus::calls_no_newer_driver,
    has_required_kernels,
    has_no_empty_kernels,
    registers_its_launches,
    kernel_limits::kernels_can_launch,
    kernel_limits::stacks_are_modest,
    kernel_limits::parameters_agree,
    launch_table::declared_launches_fit,
    constant_launches::constant_launches_fit,
];

pub(super) fn run(
    verifier: &UnitVerifier<'_>,
    units: &[ReadUnit<'_>],
    findings: &mut Findings,
) -> Result<()> {
    let programs = Vec::from_iter(units.iter().map(ReadUnit::program));
    let subjects = Vec::from_iter(units.iter().zip(&programs).map(|(read, program)| {
        let listed = verifier.deployments.required.iter().map(|it| OnGpu::new(program, it.gpu));
        Subject { verifier, read, units, program, listed: listed.collect() }
    }));
    for subject in &subjects {
        let earlier = findings.errors.len();
        for check in UNIT_CHECKS {
            check(subject, findings)?;
        }
        if findings.errors[earlier..].iter().any(|error| error.kind() == Code::CoverageGap) {
            findings.faulty_units.push(subject.read.name().to_owned());
        }
    }
    gpus::serve_this_machine(verifier, &subjects, findings);
    local_jit::warn(verifier, units, findings);
    share_no_host_code(verifier, units, findings)
}

fn has_required_kernels(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let (package, unit) = (subject.verifier.package, subject.read.unit);
    for required in &unit.required_kernels {
        findings.errors.extend(missing_kernel(package, &unit.plan, subject.program, required));
    }
    Ok(())
}

/// SASS does not show whether a body is empty. That matters for a required kernel, and for a GPU that
/// gets the SASS of a lower arch, so in those cases the build says that it could not look.
fn has_no_empty_kernels(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let (package, unit, program) = (subject.verifier.package, subject.read.unit, subject.program);
    findings.warnings.extend(empty_kernels(package, &unit.plan, program));
    let mut unseen = Vec::new();
    for gpu in package.gpus() {
        let is_required = unit.required_kernels.iter().any(|required| required.value.floor <= gpu);
        for &choice in program.judge(Deployment::new(gpu, None)).choices() {
            let image = program.image(choice);
            let is_from_lower_arch = image.kind.arch().is_some_and(|arch| arch.capability < gpu);
            let container = &program.containers[choice.container];
            let is_unseen = container.linkage == Linkage::Whole
                && image.kernels().iter().any(|kernel| kernel.body == Body::Unknown);
            let name = format!("the {} of {}", image.kind, container.name);
            if is_unseen && (is_required || is_from_lower_arch) && !unseen.contains(&name) {
                unseen.push(name);
            }
        }
    }
    if !unseen.is_empty() {
        findings.notices.push(format!(
            "`{}` was not checked for kernels with empty bodies in {}, because only PTX shows them; embed the PTX of the same arch to have it checked",
            unit.plan.name,
            some_of(unseen, 3)
        ));
    }
    Ok(())
}

fn registers_its_launches(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let (allowance, allowed) = (Allowance::UnregisteredLaunch, subject.verifier.allowed);
    for read in &subject.read.files {
        for source in &read.file.sources {
            if let Some(error) = unregistered_launches(&source.name, &source.facts) {
                findings.refuse_unless_allowed(error, allowance, allowed);
            }
        }
        // Only an instance of a template can go unregistered, and only its compilation shows that.
        let registered = read.with_code().filter(|(container, _)| container.registered);
        let mut symbols = registered.flat_map(|(_, info)| info.symbols());
        if read.file.provenance == Provenance::OtherTool
            && !allowed.contains(&allowance)
            && symbols.any(is_template)
        {
            findings.notices.push(format!(
                "`{}` was not checked for launches of kernel templates that are never registered, because another tool compiled it; set `allow = [\"{}\"]` to accept that",
                subject.read.name(),
                allowance.name()
            ));
        }
    }
    Ok(())
}

/// In a mangled name, `I` starts the template arguments.
fn is_template(symbol: &str) -> bool {
    let name = source_name(symbol);
    let last = name.rsplit("::").next().unwrap_or_default();
    symbol.contains(&format!("{}{last}I", last.len()))
}

/// The linker keeps one definition of each symbol, whichever library the caller is in.
fn share_no_host_code(
    verifier: &UnitVerifier<'_>,
    units: &[ReadUnit<'_>],
    findings: &mut Findings,
) -> Result<()> {
    let (mut libraries, mut source_names) = (Vec::new(), BTreeMap::new());
    for ReadUnit { unit, record, .. } in units {
        for file in unit.files.iter().filter(|file| file.is_archive()) {
            libraries.push(Library {
                name: format!("`{}`", record.name),
                record,
                binary: &file.binary,
            });
            for source in &file.sources {
                source_names.insert((record.name.as_str(), source.member.as_deref()), &source.name);
            }
        }
    }
    let deployments = &verifier.deployments;
    let gpus: Vec<Capability> =
        deployments.required.iter().chain(&deployments.local).map(|it| it.gpu).collect();
    for (index, one) in libraries.iter().enumerate() {
        for other in &libraries[index + 1..] {
            if let Some(error) = shared_launcher(one, other, &gpus)? {
                findings.refuse_unless_allowed(error, Allowance::SharedLauncher, verifier.allowed);
            }
        }
    }
    findings.warnings.extend(duplicate_symbols(&libraries, |unit, member| {
        let member = member.rsplit(['/', '\\']).next();
        source_names.get(&(unit, member)).map(|name| name.to_string())
    }));
    Ok(())
}
