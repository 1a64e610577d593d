//! Lists of archs and GPUs, from the manifest, a variable or an option.

use super::document::{Node, Value, invalid};
use crate::arch::{ArchEntry, Capability, Form, parse_gpu, parse_gpu_list, split_list};
use crate::coverage::KernelPattern;
use crate::error::{Result, Sourced};
use crate::plan::{PtxPolicy, WantedGpu};

const EXAMPLE: &str = "[\"80\", \"90\"]";

/// Reads a list written as one string. It must have an entry.
pub(crate) fn parse_archs(list: &Sourced<&str>) -> Result<Vec<Sourced<ArchEntry>>> {
    let origin = &list.origin;
    let entry = |token| {
        ArchEntry::parse(token).map(|entry| origin.of(entry)).map_err(|error| error.at(origin))
    };
    let entries: Vec<_> = split_list(list.value).map(entry).collect::<Result<_>>()?;
    if entries.is_empty() {
        return Err(invalid(format!("\"{}\" names no architecture", list.value), origin)
            .help("name at least one, such as `80`, or `all-major` for every generation"));
    }
    Ok(entries)
}

pub(super) fn archs(node: &Node) -> Result<Vec<Sourced<ArchEntry>>> {
    let lists: Vec<_> = node.texts(EXAMPLE)?.iter().map(parse_archs).collect::<Result<_>>()?;
    if lists.is_empty() {
        let key = &node.key.value;
        return Err(invalid(format!("`{key}` is empty"), &node.origin)
            .help(format!("name at least one architecture, as in `{key} = {EXAMPLE}`")));
    }
    Ok(lists.concat())
}

/// Reads a list that must name each target, and so cannot use `all` or `native`. Each entry must
/// have one of `forms`.
pub(super) fn explicit_archs(node: &Node, forms: &[Form]) -> Result<Vec<Sourced<ArchEntry>>> {
    let entries = archs(node)?;
    for Sourced { value: entry, origin } in &entries {
        if entry.archs().is_empty() || !forms.contains(&entry.form) {
            let what = format!("`{}` cannot be used in `{}`", entry.text, node.key.value);
            return Err(invalid(what, origin).help("name each target, such as `80` or `90a`"));
        }
    }
    Ok(entries)
}

pub(super) fn ptx_policy(node: &Node) -> Result<PtxPolicy> {
    let list = || explicit_archs(node, &[Form::Default, Form::PtxOnly]).map(PtxPolicy::List);
    let expected = || {
        node.expected(
            "\"auto\", \"highest\", \"all\", \"none\" or a list of architectures",
            "\"auto\"",
        )
    };
    match &node.value {
        Value::Text(word) => match word.to_ascii_lowercase().as_str() {
            "auto" => Ok(PtxPolicy::Auto),
            "highest" => Ok(PtxPolicy::Highest),
            "all" => Ok(PtxPolicy::All),
            "none" => Ok(PtxPolicy::None),
            word if word.contains(|c: char| c.is_ascii_digit()) => list(),
            _ => list().map_err(|_| expected()),
        },
        Value::List(items) if items.is_empty() => Ok(PtxPolicy::None),
        Value::List(_) | Value::Number(_) => list(),
        _ => Err(expected()),
    }
}

pub(super) fn gpus(node: &Node) -> Result<Vec<WantedGpu>> {
    let mut gpus = Vec::new();
    for Sourced { value, origin } in node.texts("[\"T4\", \"H100\", \"12.1\"]")? {
        let listed = parse_gpu_list(value).map_err(|error| error.at(&origin))?;
        if value.is_empty() {
            parse_gpu(value).map_err(|error| error.at(&origin))?;
        }
        for (text, capability) in listed {
            let name = ArchEntry::parse(text).is_err().then(|| text.to_owned());
            gpus.push(WantedGpu { capability, name, origin: Some(origin.clone()) });
        }
    }
    Ok(gpus)
}

/// Reads a minimum capability, as in `min-arch`. A generation stands for its lowest capability.
pub(super) fn floor(node: &Node) -> Result<Sourced<Capability>> {
    let Sourced { value, origin } = node.text("\"8.0\"")?;
    let generation =
        ArchEntry::parse(value).ok().filter(|entry| entry.form == Form::Default && !entry.optional);
    match generation.as_ref().and_then(|entry| entry.archs().first()) {
        Some(arch) if !value.contains(|c: char| c.is_ascii_digit()) => {
            Ok(origin.of(arch.capability))
        }
        _ => parse_gpu(value)
            .map(|capability| origin.of(capability))
            .map_err(|error| error.at(&origin)),
    }
}

/// Reads an entry's key as a kernel name or glob.
pub(super) fn kernel_pattern(entry: &Node) -> Result<KernelPattern> {
    let Sourced { value: text, origin } = &entry.key;
    text.parse().map_err(|cause: glob::PatternError| {
        invalid(format!("`{text}` is not a kernel name or glob: {}", cause.msg), origin)
            .help("use `*` for any text and `?` for one character")
    })
}
