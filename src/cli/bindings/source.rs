//! The Rust for one source of a module: its kernels' parameters, its families and its loader.

use super::Cudarc;
use super::families::{
    self, ArgumentKind, DTYPES, Family, Parameter, Varies, dtype_name, split_pointer,
};
use super::items::{Item, Scope, camel_case};
use super::types::Types;
use super::writer::Writer;

pub(super) struct Source<'a> {
    stem: &'a str,
    module: String,
    loader: String,
    types: &'a Types<'a>,
    /// The file's top-level names, which no inner item may shadow.
    outer: Scope,
    kernels: Vec<Item<'a>>,
    /// The name of each kernel's struct.
    structs: Vec<String>,
    variables: Vec<Item<'a>>,
    /// Each family with the name of its trait.
    families: Vec<(Family<'a>, String)>,
}

/// A method's parameter: its name; `*const `, `*mut ` or an empty string; and its Rust type, which
/// for a pointer is the element type. The type is `None` if any element type is accepted.
type MethodParameter<'a> = (&'a str, &'a str, Option<String>);

/// Writes a tuple, or just the element if there is only one.
fn tuple(parts: Vec<String>) -> String {
    if let [part] = &parts[..] { part.clone() } else { format!("({})", parts.join(", ")) }
}

impl<'a> Source<'a> {
    /// `names` are the names of the source's Rust module and of its loader.
    pub fn new(
        stem: &'a str,
        items: &[Item<'a>],
        [module, loader]: [String; 2],
        types: &'a Types<'a>,
        outer: &Scope,
    ) -> Self {
        let of_kind = |kind| Vec::from_iter(items.iter().copied().filter(|item| item.kind == kind));
        let (kernels, mut scope) = (of_kind("kernel"), outer.clone());
        let structs = scope.take_all(&Vec::from_iter(kernels.iter().map(|it| it.name)), camel_case);
        let families = families::of(&kernels);
        let traits = scope.take_all(&Vec::from_iter(families.iter().map(|it| it.root)), camel_case);
        let families = families.into_iter().zip(traits).collect();
        Source {
            stem,
            module,
            loader,
            types,
            outer: outer.clone(),
            kernels,
            structs,
            variables: of_kind("variable"),
            families,
        }
    }

    fn rust(&self, of: &str) -> String {
        self.types.rust(self.stem, of)
    }

    /// Writes the source's module, which needs no dependency.
    pub fn write_module(&self, out: &mut Writer) {
        out.open(&format!(
            "/// The kernels of the source `{}`.\npub mod {} {{",
            self.stem, self.module
        ));
        out.line("use super::*;");
        out.open(&format!("support::kernels! {{ {:?};", self.stem));
        for (kernel, name) in self.kernels.iter().zip(&self.structs) {
            let mut scope = Scope::default();
            let fields = kernel
                .parameters()
                .into_iter()
                .map(|it| format!(" {}: {}", scope.take(it.name), self.rust(it.of)));
            out.line(&format!(
                "{name} = {:?} {{{} }}",
                kernel.name,
                Vec::from_iter(fields).join(",")
            ));
        }
        out.close("}");
        let mut functions = self.types.names().with("fatbin KERNELS");
        let roots = Vec::from_iter(self.families.iter().map(|(family, _)| family.root));
        for ((family, name), function) in
            self.families.iter().zip(functions.take_all(&roots, str::to_owned))
        {
            self.write_trait(out, family, name);
            self.write_choice(out, family, &function);
        }
        let paths = Vec::from_iter(self.variables.iter().map(|it| it.name));
        for (variable, name) in
            self.variables.iter().zip(functions.take_all(&paths, |it| format!("{it}_symbol")))
        {
            out.item(&format!(
                "/// The symbol of the variable `{}`, which holds a `{}`.",
                variable.name,
                self.rust(variable.inside)
            ));
            out.line(&format!("pub fn {name}() -> &'static str {{\n    fatbin().map_or({0:?}, |fatbin| fatbin.symbol({0:?}))\n}}", variable.name));
        }
        out.close("}");
    }

    /// The type that selects a member of the family. `arguments` are Rust types.
    fn key(family: &Family<'_>, arguments: impl Iterator<Item = String>) -> String {
        let parts =
            Vec::from_iter(family.kinds.iter().zip(arguments).map(|(kind, argument)| match kind {
                ArgumentKind::Type => argument,
                ArgumentKind::Int => format!("Int<{argument}>"),
                ArgumentKind::Bool => format!("Bool<{argument}>"),
            }));
        tuple(parts)
    }

    /// The parameters whose types follow no argument of the family. Each comes with its index, the
    /// name of its associated type, and its type in each member.
    fn associated(&self, family: &Family<'a>) -> Vec<(usize, String, Vec<&'a str>)> {
        let (mut scope, mut found) = (Scope::default().with("ID"), Vec::new());
        for (index, Parameter { name, varies, .. }) in
            family.parameters(&self.kernels).into_iter().flatten().enumerate()
        {
            if let Varies::Otherwise(types) = varies {
                found.push((index, scope.take(&camel_case(name)), types));
            }
        }
        found
    }

    fn write_trait(&self, out: &mut Writer, family: &Family<'a>, name: &str) {
        let (root, associated) = (family.root, self.associated(family));
        out.item(&format!("/// The types for which the kernel `{root}` exists."));
        out.line(&format!("#[diagnostic::on_unimplemented(message = \"there is no kernel `{root}` for `{{Self}}`\")]"));
        out.open_here(&format!("pub trait {name} {{"));
        out.line("const ID: KernelId;");
        associated.iter().for_each(|(_, name, _)| out.line(&format!("type {name};")));
        out.close("}");
        for (member, (arguments, &kernel)) in family.members.iter().enumerate() {
            let key = Self::key(family, arguments.iter().map(|it| self.rust(it)));
            let types =
                String::from_iter(associated.iter().map(|(_, name, types)| {
                    format!(" type {name} = {};", self.rust(types[member]))
                }));
            out.line(&format!(
                "impl {name} for {key} {{ const ID: KernelId = {}::ID;{types} }}",
                self.structs[kernel]
            ));
        }
    }

    /// Writes the function that selects a kernel at run time, if all the family's arguments are dtypes.
    fn write_choice(&self, out: &mut Writer, family: &Family<'a>, name: &str) {
        let is_dtype = |argument: &&str| DTYPES.iter().any(|it| dtype_name(it) == *argument);
        let members = Vec::from_iter(
            family.members.iter().filter(|(arguments, _)| arguments.iter().all(is_dtype)),
        );
        if members.is_empty() {
            return;
        }
        let mut scope = self.types.names();
        let names =
            Vec::from_iter((0..family.kinds.len()).map(|at| scope.take(&format!("dtype{at}"))));
        let declared = Vec::from_iter(names.iter().map(|name| format!("{name}: DType"))).join(", ");
        out.item(&format!(
            "/// The kernel `{}` for dtypes that are chosen at run time, if there is one.",
            family.root
        ));
        out.open_here(&format!("pub const fn {name}({declared}) -> Option<KernelId> {{"));
        out.open_here(&format!("match {} {{", tuple(names)));
        for (arguments, &kernel) in members {
            let pattern = tuple(
                arguments.iter().map(|it| format!("DType::{}", it.to_ascii_uppercase())).collect(),
            );
            out.line(&format!("{pattern} => Some({}::ID),", self.structs[kernel]));
        }
        out.line("_ => None,");
        out.close("}");
        out.close("}");
    }

    pub fn write_loader(&self, out: &mut Writer, Cudarc { gate, .. }: &Cudarc) {
        let Source { stem, module, loader, .. } = self;
        out.item(&format!(
            "/// The source `{stem}`, loaded on one GPU.\n///\n\
             /// A launch is `unsafe` because the kernel may touch any memory: its buffers must be large enough.\n\
             {gate}#[derive(Debug)]\npub struct {loader}(launcher::Module);"
        ));
        out.open(&format!("{gate}impl {loader} {{"));
        out.item(&format!(
            "/// Loads the source. The error says why this GPU or its driver cannot run it.\n\
             pub fn load(context: &std::sync::Arc<CudaContext>) -> Result<Self, Error> {{\n    \
             launcher::Module::load(context, {stem:?}, {module}::KERNELS.len()).map(Self)\n}}\n\n\
             /// One of its kernels, for cudarc's own `launch_builder`.\n\
             pub fn function(&self, kernel_id: KernelId) -> Result<&CudaFunction, Error> {{\n    self.0.function(kernel_id)\n}}"
        ));
        let paths =
            self.kernels.iter().map(|it| it.name).chain(self.variables.iter().map(|it| it.name));
        let paths =
            Vec::from_iter(paths.chain(self.families.iter().map(|(family, _)| family.root)));
        let mut names =
            Scope::default().with("load function").take_all(&paths, str::to_owned).into_iter();
        let mut name = || names.next().unwrap_or_default();
        for (kernel, structure) in self.kernels.iter().zip(&self.structs) {
            let parameters = kernel.parameters().into_iter().map(|it| {
                let (pointer, of) = split_pointer(it.of);
                (it.name, pointer, self.element(pointer, of))
            });
            out.item(&format!("/// Launches `{}`.", kernel.name));
            self.write_method(
                out,
                &name(),
                "",
                &format!("{module}::{structure}::ID"),
                parameters.collect(),
            );
        }
        for variable in &self.variables {
            let (path, of) = (variable.name, self.rust(variable.inside));
            out.item(&format!("/// The variable `{path}`.\npub fn {}(&self) -> Variable<'_, {of}> {{\n    self.0.variable({path:?})\n}}", name()));
        }
        for (family, family_trait) in &self.families {
            self.write_family_method(out, &name(), family, &format!("{module}::{family_trait}"));
        }
        out.close("}");
    }

    fn element(&self, pointer: &str, of: &str) -> Option<String> {
        (pointer.is_empty() || self.types.is_storable(self.stem, of)).then(|| self.rust(of))
    }

    fn write_family_method(
        &self,
        out: &mut Writer,
        name: &str,
        family: &Family<'a>,
        family_trait: &str,
    ) {
        let Some(parameters) = family.parameters(&self.kernels) else { return };
        let mut scope = self.outer.clone();
        let generics =
            Vec::from_iter((0..family.kinds.len()).map(|at| scope.take(&format!("T{at}"))));
        let declared = generics.iter().zip(&family.kinds).map(|(name, kind)| match kind {
            ArgumentKind::Type => name.clone(),
            ArgumentKind::Int => format!("const {name}: i64"),
            ArgumentKind::Bool => format!("const {name}: bool"),
        });
        let (key, associated) =
            (Self::key(family, generics.iter().cloned()), self.associated(family));
        let mut bounds = vec![format!("{key}: {family_trait}")];
        let parameters = Vec::from_iter(parameters.into_iter().enumerate().map(
            |(index, Parameter { name, pointer, varies })| {
                let (of, types) = match varies {
                    Varies::Never(of) => return (name, pointer, self.element(pointer, of)),
                    Varies::AsArgument(at) => {
                        (generics[at].clone(), family.members.keys().map(|it| it[at]).collect())
                    }
                    Varies::Otherwise(types) => {
                        let own =
                            associated.iter().filter(|it| it.0 == index).map(|it| it.1.as_str());
                        (format!("<{key} as {family_trait}>::{}", String::from_iter(own)), types)
                    }
                };
                if pointer.is_empty() && !bounds.contains(&format!("{of}: Copy")) {
                    bounds.push(format!("{of}: Copy"));
                }
                (
                    name,
                    pointer,
                    types.iter().all(|it| self.element(pointer, it).is_some()).then_some(of),
                )
            },
        ));
        out.item(&format!("/// Launches the `{}` for these types.", family.root));
        let name = format!("{name}<{}>", Vec::from_iter(declared).join(", "));
        self.write_method(
            out,
            &name,
            &format!(" where {}", bounds.join(", ")),
            &format!("<{key} as {family_trait}>::ID"),
            parameters,
        );
    }

    fn write_method(
        &self,
        out: &mut Writer,
        name: &str,
        bounds: &str,
        id: &str,
        parameters: Vec<MethodParameter<'_>>,
    ) {
        let mut scope = self.outer.clone();
        let (mut declared, mut passed) = (String::new(), Vec::new());
        for (name, pointer, of) in parameters {
            let (name, access) =
                (scope.take(name), if pointer == "*mut " { "Writable" } else { "Readable" });
            declared += &match of {
                Some(of) if pointer.is_empty() => format!(", {name}: {of}"),
                Some(element) => format!(", mut {name}: impl {access}<Element = {element}>"),
                None => format!(", mut {name}: impl {access}"),
            };
            passed.push(if pointer.is_empty() {
                format!("&mut Value({name})")
            } else {
                format!("&mut {name}")
            });
        }
        out.open_here(&format!("pub unsafe fn {name}(&self, stream: &CudaStream, config: LaunchConfig{declared}) -> Result<(), Error>{bounds} {{"));
        out.line(&format!(
            "unsafe {{ self.0.launch({id}, stream, config, &mut [{}]) }}",
            passed.join(", ")
        ));
        out.close("}");
    }
}
