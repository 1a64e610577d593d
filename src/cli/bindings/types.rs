//! The structs and enums of a bindings file.

use std::collections::{BTreeMap, BTreeSet};

use super::Dependencies;
use super::items::{Field, Item, PRIMITIVES, SMALL_FLOATS, Scope, base_of, camel_case};
use super::writer::Writer;

/// The stem of a source, and a struct or an enum that the source defines.
type Definition<'a> = (&'a str, Item<'a>);

/// The Rust types for the C++ paths of each source.
pub(super) struct Types<'a> {
    /// Maps a source's stem and a C++ path to the Rust name.
    names: BTreeMap<(&'a str, &'a str), String>,
    /// Maps a Rust name to the C++ path and, if it is known, the definition.
    definitions: BTreeMap<String, (&'a str, Option<Definition<'a>>)>,
    small_floats: BTreeSet<&'a str>,
}

impl<'a> Types<'a> {
    /// Sources share a Rust type unless they define the C++ type, or a type within it, differently.
    pub fn new(sources: &BTreeMap<&'a str, Vec<Item<'a>>>, scope: &mut Scope) -> Self {
        let all = || {
            sources.iter().flat_map(|(&stem, items)| items.iter().map(move |&item| (stem, item)))
        };
        let defined = BTreeMap::from_iter(
            all().filter(|it| it.1.is_type()).map(|(stem, it)| ((stem, it.name), it)),
        );
        let mut split = BTreeSet::new();
        while let Some(&(_, path)) = defined.iter().find_map(|(key @ (_, path), item)| {
            let mut same_path = defined.values().filter(|other| other.name == *path);
            let differs = same_path.any(|other| other.line != item.line);
            let holds_split = || item.mentions().iter().any(|it| split.contains(it));
            (!split.contains(path) && (differs || holds_split())).then_some(key)
        }) {
            split.insert(path);
        }
        let mut used = BTreeSet::from_iter(defined.keys().copied());
        used.extend(
            all()
                .flat_map(|(stem, item)| item.mentions().into_iter().map(move |path| (stem, path))),
        );
        let is_small = |path: &str| SMALL_FLOATS.iter().any(|(name, _)| *name == path);
        let small_floats =
            used.iter().map(|&(_, path)| path).filter(|path| is_small(path)).collect();
        used.retain(|key @ (_, path)| {
            defined.contains_key(key)
                || !(is_small(path) || PRIMITIVES.split(' ').any(|it| it == *path))
        });
        // A source that only declares a struct may not mean the struct that another source defines.
        let is_defined = |path: &str| defined.keys().any(|it| it.1 == path);
        let owner = |key @ (stem, path): (&'a str, &'a str)| {
            let is_own = split.contains(path) || (!defined.contains_key(&key) && is_defined(path));
            (if is_own { stem } else { "" }, path)
        };
        let distinct = Vec::from_iter(BTreeSet::from_iter(used.iter().map(|&key| owner(key))));
        let wanted = Vec::from_iter(distinct.iter().map(|&(stem, path)| match stem {
            "" => path.to_owned(),
            _ => camel_case(stem) + &camel_case(path),
        }));
        let taken =
            scope.take_all(&Vec::from_iter(wanted.iter().map(String::as_str)), str::to_owned);
        let by_owner = BTreeMap::from_iter(distinct.into_iter().zip(taken));
        let mut types =
            Types { names: BTreeMap::new(), definitions: BTreeMap::new(), small_floats };
        for key @ (stem, path) in used {
            let name = &by_owner[&owner(key)];
            let definition = defined.get(&key).map(|&item| (stem, item));
            types.definitions.entry(name.clone()).or_insert((path, definition));
            types.names.insert(key, name.clone());
        }
        types
    }

    /// A scope in which the types' names are reserved, because a function or a parameter cannot
    /// have the name of a tuple struct.
    pub fn names(&self) -> Scope {
        let names =
            self.definitions.keys().map(String::as_str).chain(self.small_floats.iter().copied());
        names.fold(Scope::default(), Scope::with)
    }

    /// Translates a type from the listing's notation to Rust.
    pub fn rust(&self, stem: &str, of: &str) -> String {
        let named = base_of(of).and_then(|path| Some((path, self.names.get(&(stem, path))?)));
        let Some((path, name)) = named else { return of.to_owned() };
        let (before, after) = of.rsplit_once(path).unwrap_or_default();
        format!("{before}{name}{after}")
    }

    /// Whether a slice of this type can exist. If not, a pointer to the type accepts any buffer.
    pub fn is_storable(&self, stem: &str, of: &str) -> bool {
        let named = base_of(of).and_then(|path| self.names.get(&(stem, path)));
        !of.starts_with('*')
            && of != "c_void"
            && named.is_none_or(|name| self.definitions[name].1.is_some())
    }

    pub fn write(&self, out: &mut Writer, dependencies: &Dependencies) {
        let mut values = Vec::new();
        for (name, bits) in
            SMALL_FLOATS.into_iter().filter(|(name, _)| self.small_floats.contains(name))
        {
            match dependencies.scalar(name) {
                Some(path) => out.item(&format!("pub use ::{path} as {name};")),
                None => {
                    out.item(&format!("/// The bits of one `{name}`.\n#[repr(transparent)]"));
                    out.line(&format!("#[derive(Clone, Copy, Debug, Default, PartialEq)]\npub struct {name}(pub {bits});"));
                    values.push(name);
                }
            }
        }
        for (name, &(path, definition)) in &self.definitions {
            match (definition, &dependencies.cudarc) {
                (Some((_, item)), _) if item.kind == "enum" => write_enum(out, name, item),
                (Some((stem, item)), _) => self.write_struct(out, name, stem, item),
                (None, Some(cudarc)) if path == "CUstream_st" && cudarc.gate.is_empty() => {
                    out.item(&format!("pub use ::{}::driver::sys::CUstream_st as {name};", cudarc.name));
                }
                (None, _) => out.item(&format!("/// `{path}`, whose layout is not known.\n#[derive(Debug)]\npub enum {name} {{}}")),
            }
            values.extend(definition.map(|_| name.as_str()));
        }
        if let Some(cudarc) = dependencies.cudarc.as_ref().filter(|_| !values.is_empty()) {
            out.open(&format!("{}const _: () = {{", cudarc.gate));
            out.line(&format!("use ::{}::driver as __driver;", cudarc.name));
            for name in values {
                out.line(&format!("unsafe impl __driver::DeviceRepr for {name} {{}}\nunsafe impl __driver::ValidAsZeroBits for {name} {{}}"));
            }
            out.close("};");
        }
    }

    fn write_struct(&self, out: &mut Writer, name: &str, stem: &str, item: Item<'_>) {
        let (size, align) = item.inside.split_once(", ").unwrap_or_default();
        let (members, mut scope, mut asserts) = (item.members(), Scope::default(), Vec::new());
        let about = if members.is_empty() { "The bytes of " } else { "" };
        out.item(&format!("/// {about}`{}`.\n#[repr(C, align({align}))]\n#[derive(Clone, Copy, Debug, PartialEq)]", item.name));
        if members.is_empty() {
            out.line(&format!("pub struct {name}(pub [u8; {size}]);"));
        } else {
            out.open_here(&format!("pub struct {name} {{"));
            for Field { name: field, of } in members {
                let (field, (of, offset)) =
                    (scope.take(field), of.split_once(" @").unwrap_or_default());
                out.line(&format!("pub {field}: {},", self.rust(stem, of)));
                asserts
                    .push(format!("assert!(core::mem::offset_of!({name}, {field}) == {offset});"));
            }
            out.close("}");
        }
        out.open_here("const _: () = {");
        out.line(&format!("assert!(core::mem::size_of::<{name}>() == {size} && core::mem::align_of::<{name}>() == {align});"));
        asserts.iter().for_each(|assert| out.line(assert));
        out.close("};");
    }
}

/// Writes an enum as a struct with constants, because a C++ enum can hold values that it does not name.
fn write_enum(out: &mut Writer, name: &str, item: Item<'_>) {
    out.item(&format!("/// The enum `{}`.\n#[repr(transparent)]\n#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]", item.name));
    out.line(&format!("pub struct {name}(pub {});", item.inside));
    out.open_here(&format!("impl {name} {{"));
    let mut scope = Scope::default();
    for Field { name, of: value } in item.members() {
        out.line(&format!("pub const {}: Self = Self({value});", scope.take(name)));
    }
    out.close("}");
}
