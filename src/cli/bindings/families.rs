//! Kernels that differ only by types: the instances of a template, and names that end in a dtype.

use std::collections::BTreeMap;

use super::items::Item;

/// Each entry is a dtype's Rust name, followed by the other suffixes that kernel names use for it.
pub(super) const DTYPES: [&str; 14] = [
    "f8e4m3 f8_e4m3 fp8_e4m3 fp8e4m3",
    "f8e5m2 f8_e5m2 fp8_e5m2 fp8e5m2",
    "f16 fp16 half",
    "bf16",
    "f32 fp32 float",
    "f64 fp64 double",
    "i8",
    "u8",
    "i16",
    "u16",
    "i32",
    "u32",
    "i64",
    "u64",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ArgumentKind {
    Type,
    Int,
    Bool,
}

pub(super) struct Family<'a> {
    pub root: &'a str,
    pub kinds: Vec<ArgumentKind>,
    /// Maps each member's arguments to its index among the source's kernels.
    pub members: BTreeMap<Vec<&'a str>, usize>,
}

/// How a parameter's type differs between the members of a family. For a pointer, this describes
/// the element type.
pub(super) enum Varies<'a> {
    Never(&'a str),
    /// The type is the family's argument at this index.
    AsArgument(usize),
    /// The type follows no argument. These are its values, in the order of the members.
    Otherwise(Vec<&'a str>),
}

pub(super) struct Parameter<'a> {
    pub name: &'a str,
    /// `*const `, `*mut ` or nothing.
    pub pointer: &'a str,
    pub varies: Varies<'a>,
}

pub(super) fn dtype_name(spellings: &str) -> &str {
    spellings.split(' ').next().unwrap_or_default()
}

/// `*mut f32` gives `*mut ` and `f32`.
pub(super) fn split_pointer(of: &str) -> (&str, &str) {
    of.split_at(if of.starts_with('*') { of.find(' ').map_or(0, |space| space + 1) } else { 0 })
}

/// `cast_f32_f16` gives `cast` with `f32` and `f16`.
fn split_suffixes(mut root: &str) -> (&str, Vec<&str>) {
    let mut dtypes = Vec::new();
    while let Some((rest, dtype)) = DTYPES.iter().find_map(|spellings| {
        let rest =
            spellings.split(' ').find_map(|suffix| root.strip_suffix(suffix)?.strip_suffix('_'));
        Some((rest.filter(|rest| !rest.is_empty())?, dtype_name(spellings)))
    }) {
        root = rest;
        dtypes.insert(0, dtype);
    }
    (root, dtypes)
}

/// Groups kernels into families. One instance of a template is enough, but names with dtype
/// suffixes make a family only if there are at least two.
pub(super) fn of<'a>(kernels: &[Item<'a>]) -> Vec<Family<'a>> {
    let mut families = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (position, kernel) in kernels.iter().enumerate() {
        let is_template = !kernel.template().1.is_empty();
        let (root, arguments) =
            if is_template { kernel.template() } else { split_suffixes(kernel.name) };
        let kind = |argument: &&str| match *argument {
            "true" | "false" => Some(ArgumentKind::Bool),
            _ if argument.parse::<i128>().is_ok() => {
                argument.parse::<i64>().ok().map(|_| ArgumentKind::Int)
            }
            _ => Some(ArgumentKind::Type),
        };
        if let Some(kinds @ [_, ..]) =
            arguments.iter().map(kind).collect::<Option<Vec<_>>>().as_deref()
        {
            let members = families.entry((root, kinds.to_vec(), is_template)).or_default();
            members.entry(arguments).or_insert(position);
        }
    }
    families.retain(|&(.., is_template), members| is_template || members.len() > 1);
    families
        .into_iter()
        .map(|((root, kinds, _), members)| Family { root, kinds, members })
        .collect()
}

impl<'a> Family<'a> {
    /// The family's parameters, or `None` if its members' parameters differ in more than their types.
    pub fn parameters(&self, kernels: &[Item<'a>]) -> Option<Vec<Parameter<'a>>> {
        let lists = Vec::from_iter(self.members.values().map(|&at| kernels[at].parameters()));
        let first =
            lists.first().filter(|first| lists.iter().all(|list| list.len() == first.len()))?;
        let parameter = |index: usize| {
            let (pointers, types): (Vec<_>, Vec<_>) =
                lists.iter().map(|list| split_pointer(list[index].of)).unzip();
            let is_argument = |&at: &usize| {
                self.members.keys().zip(&types).all(|(arguments, of)| arguments[at] == *of)
            };
            // In a family with one member, a parameter that has an argument's type is assumed to
            // follow that argument.
            let varies = match (0..self.kinds.len()).find(is_argument) {
                Some(at) => Varies::AsArgument(at),
                None if types.iter().all(|of| *of == types[0]) => Varies::Never(types[0]),
                None => Varies::Otherwise(types),
            };
            let (name, pointer) = (first[index].name, pointers[0]);
            pointers.iter().all(|it| *it == pointer).then_some(Parameter { name, pointer, varies })
        };
        (0..first.len()).map(parameter).collect()
    }
}
