//! Which of a file's kernels a GPU gets. The survey must have opened every image.

use std::collections::BTreeSet;

use super::assessment::{Assessment, Rating};
use super::fault::{Cause, Fault};
use super::piece::Choice;
use super::survey::{Examined, Survey};
use crate::verify::source_name;
use crate::verify::symbol::is_called;

fn symbols(container: &Examined) -> impl Iterator<Item = &str> {
    let images = container.part.images.iter();
    images.flat_map(|image| image.kernels.iter().flatten()).map(String::as_str)
}

fn choices(assessment: &Assessment) -> impl Iterator<Item = Choice> {
    assessment.run.iter().flat_map(|run| &run.choices).copied()
}

/// The symbols that a container which runs has for other archs only, each with that container.
fn gaps<'a>(survey: &'a Survey, assessment: &Assessment) -> Vec<(&'a str, usize)> {
    let mut gaps = Vec::new();
    for choice in choices(assessment) {
        let given = choice.image(&survey.containers).kernels.as_deref().unwrap_or_default();
        let all = symbols(&survey.containers[choice.container]);
        let absent = all.filter(|symbol| given.binary_search_by(|it| (**it).cmp(symbol)).is_err());
        gaps.extend(absent.map(|symbol| (symbol, choice.container)));
    }
    gaps
}

/// The symbols of the kernels that an `#if` has left out of the images that the GPU runs.
pub(crate) fn missing_kernels<'a>(
    survey: &'a Survey,
    assessment: &Assessment,
) -> BTreeSet<&'a str> {
    gaps(survey, assessment).into_iter().map(|(symbol, _)| symbol).collect()
}

/// Whether any image has a kernel of this name.
pub(crate) fn holds_kernel(survey: &Survey, name: &glob::Pattern) -> bool {
    survey.containers.iter().flat_map(symbols).any(|symbol| is_called(symbol, name))
}

/// Lowers the verdict unless the GPU gets every kernel of this name, and there is one.
pub(crate) fn require_kernel(survey: &Survey, assessment: &mut Assessment, name: &glob::Pattern) {
    if !matches!(assessment.rating, Rating::Runs(_) | Rating::Partial | Rating::Exempt) {
        return;
    }
    let images = choices(assessment).map(|choice| choice.image(&survey.containers));
    let given: BTreeSet<&str> =
        images.flat_map(|image| image.kernels.iter().flatten()).map(String::as_str).collect();
    let everywhere = survey.containers.iter().enumerate();
    let everywhere = everywhere.flat_map(|(at, found)| symbols(found).map(move |it| (it, at)));
    let absent = (gaps(survey, assessment).into_iter())
        .chain(everywhere.filter(|(symbol, _)| !given.contains(symbol)))
        .find(|(symbol, _)| is_called(symbol, name));
    let fault = match absent {
        Some((symbol, at)) => Fault::new(at, Cause::KernelMissing(source_name(symbol))),
        None if holds_kernel(survey, name) => return,
        None => Fault::new(0, Cause::KernelMissing(name.to_string())),
    };
    (assessment.rating, assessment.fault) = (Rating::Nothing, Some(fault));
}
