//! The `launch` table: every GPU from a line's `min-arch` up must be able to run its launch.

use std::collections::{BTreeMap, BTreeSet};

use super::launch_report::Outcomes;
use super::{OnGpu, Subject};
use crate::arch::{Capability, describe_gpu};
use crate::coverage::{ContainerInfo, Launch, Scope, instance_name, source_name};
use crate::error::{Code, Error, Result, Sourced, closest, some_of};
use crate::plan::RequiredLaunch;
use crate::verify::Findings;

pub(super) fn declared_launches_fit(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    for line in &subject.read.unit.launches {
        let (errors, doubts) = check(subject, line, &subject.listed);
        findings.errors.extend(names_no_kernel(subject, line).map_or(errors, |error| vec![error]));
        findings.warnings.extend(doubts);
    }
    Ok(())
}

/// The first error for one of this machine's GPUs.
pub(super) fn failure_on(subject: &Subject<'_>, gpu: Capability) -> Option<Error> {
    check_unlisted(subject, gpu).find_map(|(mut errors, _)| errors.pop())
}

/// The warnings for one of this machine's GPUs.
pub(super) fn doubts_on(subject: &Subject<'_>, gpu: Capability) -> Vec<String> {
    check_unlisted(subject, gpu).filter_map(|(_, doubt)| doubt).collect()
}

fn check_unlisted<'a>(
    subject: &'a Subject<'a>,
    gpu: Capability,
) -> impl Iterator<Item = (Vec<Error>, Option<String>)> {
    let is_listed = subject.listed.iter().any(|it| it.gpu == gpu);
    let lines = if is_listed { &[][..] } else { &subject.read.unit.launches };
    lines.iter().map(move |line| check(subject, line, &[OnGpu::new(subject.program, gpu)]))
}

/// The error for a line that matches no kernel. There is none if this build is only for GPUs below
/// the line's `min-arch`, where an `#if` may leave the kernel out.
fn names_no_kernel(subject: &Subject<'_>, line: &Sourced<RequiredLaunch>) -> Option<Error> {
    let (package, pattern) = (subject.verifier.package, &line.value.pattern);
    let is_due =
        subject.listed.iter().any(|it| line.value.is_for(it.gpu) && !it.kernels.is_empty());
    let is_whole_list = !package.request.overridden
        && package.request.archs.iter().all(|it| !it.value.optional)
        && !matches!(subject.read.unit.plan.scope, Scope::Only(_));
    if subject.program.has_kernel(pattern) || !(is_due || is_whole_list) {
        return None;
    }
    let what = format!(
        "`launch` names `{}`, and `{}` has no such kernel",
        pattern.text,
        subject.read.name()
    );
    let symbols = subject.program.containers.iter().flat_map(ContainerInfo::symbols);
    let names = BTreeSet::from_iter(symbols.map(source_name));
    let help = match closest(&pattern.text, names.iter().map(String::as_str)) {
        _ if pattern.text.contains("<*") => "leave out the template arguments to name every instance".to_owned(),
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "check the name and any `#if` around the kernel; `cargo fatbin inspect --kernels` lists the names".to_owned(),
    };
    Some(Error::new(Code::KernelMissing, what).at(&line.origin).help(help))
}

/// The errors, and a warning if it is unknown whether the launch fits.
fn check(
    subject: &Subject<'_>,
    Sourced { value: line, origin }: &Sourced<RequiredLaunch>,
    gpus: &[OnGpu<'_>],
) -> (Vec<Error>, Option<String>) {
    let (mut by_kernel, mut errors) = (BTreeMap::<&str, Outcomes>::new(), Vec::new());
    let (pattern, unit) = (&line.pattern, subject.read.name());
    let all =
        BTreeSet::from_iter(subject.program.containers.iter().flat_map(ContainerInfo::symbols));
    let named = BTreeSet::from_iter(all.into_iter().filter(|symbol| pattern.matches(symbol)));
    for OnGpu { gpu, kernels } in
        gpus.iter().filter(|it| line.is_for(it.gpu) && !it.kernels.is_empty())
    {
        let mut gets_one = false;
        for (_, loaded) in kernels.iter().filter(|(_, it)| named.contains(&*it.kernel.symbol)) {
            by_kernel
                .entry(&loaded.kernel.symbol)
                .or_default()
                .push(*gpu, loaded.fit(&line.launch));
            gets_one = true;
        }
        // A glob may match kernels that only some GPUs get, so a GPU needs to get only one of them.
        if !gets_one && errors.is_empty() && line.launch != Launch::default() {
            let what = format!(
                "GPU {} gets no kernel `{}` from `{unit}`",
                describe_gpu(*gpu),
                pattern.text
            );
            let help = "check any `#if` around the kernel, or exempt that GPU with `min-arch` on this line";
            errors.push(Error::new(Code::KernelMissing, what).at(origin).help(help));
        }
    }
    let mut failing = by_kernel.iter().filter(|(_, outcomes)| outcomes.fails().next().is_some());
    if let Some((symbol, outcomes)) = failing.next() {
        let (kernel, gpus) = (instance_name(symbol), outcomes.failing_gpus().unwrap_or_default());
        let what = format!("the launch of `{kernel}` in `{unit}` does not fit GPU {gpus}");
        let mut error = outcomes.explain(Error::new(Code::LaunchLimit, what).at(origin));
        let others = some_of(failing.map(|(symbol, _)| format!("`{}`", instance_name(symbol))), 3);
        if !others.is_empty() {
            error = error.note(format!("it fails for {others} too"));
        }
        errors.push(error.help(match outcomes.floor() {
            Some(floor) => format!(
                "or, if the host does not launch it on older GPUs, add `min-arch = \"{}\"` to this line",
                floor.number()
            ),
            None => "or, if the host does not launch it on those GPUs, move it to a unit whose `only` leaves them out; `min-arch` exempts only the GPUs below it".to_owned(),
        }));
    }
    let doubt = by_kernel.iter().find_map(|(symbol, outcomes)| {
        outcomes.doubt(&format!("the launch of `{}` in `{unit}`", instance_name(symbol)))
    });
    (errors, doubt)
}
