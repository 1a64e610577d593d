//! The table of one library or module.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use super::document::{Node, invalid};
use super::{Given, Options, Prebuilt, launch, lists};
use crate::arch::Form;
use crate::error::{Result, Sourced, closest};
use crate::plan::{ArchLimit, RequiredKernel, UnitRequest};
use crate::toolkit::Requirement;

pub(super) const KEYS: [&str; 17] = [
    "prebuilt",
    "sources",
    "exclude",
    "flags",
    "include",
    "defines",
    "min-arch",
    "only",
    "toolkit",
    "optional",
    "fallback-sources",
    "cfg",
    "required-features",
    "require-kernels",
    "launch",
    "bindings",
    "rdc",
];

/// A library with one of these names in `OUT_DIR` would hide the system's library from the linker.
const SYSTEM_LIBRARIES: &str =
    "c m dl rt util gcc gcc_s pthread cuda cudart cudart_static cudadevrt";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnitKind {
    /// Host and device code, in a static library.
    Lib,
    /// Device code only, one fatbin a source.
    Module,
}

#[derive(Clone, Debug)]
pub(crate) struct UnitConfig {
    pub kind: UnitKind,
    pub request: UnitRequest,
    /// Paths and globs.
    pub sources: Vec<Sourced<PathBuf>>,
    pub exclude: Vec<Sourced<PathBuf>>,
    /// Compiled in place of `sources` when the unit is optional and skipped.
    pub fallback_sources: Vec<Sourced<PathBuf>>,
    /// The cfgs to set when the unit's own sources are built, and not its fallback.
    pub cfgs: Vec<String>,
    pub required_features: Vec<Sourced<String>>,
    pub options: Options,
    pub toolkit: Option<Sourced<Requirement>>,
    pub rdc: bool,
    /// Where the unit's prebuilt files are.
    pub prebuilt: Option<Sourced<Prebuilt>>,
    /// The Rust file that declares the unit's kernels or functions, relative to the package.
    pub bindings: Option<Sourced<PathBuf>>,
    /// Neither the build script nor a missing feature has switched it off.
    pub is_enabled: bool,
}

impl UnitConfig {
    pub fn new(kind: UnitKind, name: Sourced<String>) -> Self {
        UnitConfig {
            kind,
            request: UnitRequest {
                name,
                limit: ArchLimit::None,
                optional: false,
                required_kernels: Vec::new(),
                launches: Vec::new(),
            },
            sources: Vec::new(),
            exclude: Vec::new(),
            fallback_sources: Vec::new(),
            cfgs: Vec::new(),
            required_features: Vec::new(),
            options: Options::default(),
            toolkit: None,
            rdc: false,
            prebuilt: None,
            bindings: None,
            is_enabled: true,
        }
    }

    pub fn name(&self) -> &str {
        &self.request.name.value
    }

    pub(super) fn read(kind: UnitKind, table: &Node, group: &str) -> Result<Self> {
        let name = &table.key.value;
        if KEYS.contains(&name.as_str()) && table.get("sources").is_none() {
            return Err(invalid(
                format!("`{name}` is a key, but the name of a {kind} is expected here"),
                &table.key.origin,
            )
            .help(format!("put it under `[package.metadata.cuda.{group}.NAME]`")));
        }
        let mut unit = UnitConfig::new(kind, table.key.clone());
        for node in table.table("{ sources = [\"cuda/*.cu\"] }")? {
            if !unit.read_key(node)? {
                return Err(if super::KEYS.contains(&node.key.value.as_str()) {
                    invalid(
                        format!("`{}` is a key of the package, not of a {kind}", node.key.value),
                        &node.key.origin,
                    )
                    .help("move it up, directly under `[package.metadata.cuda]`")
                } else {
                    node.unknown(&format!("`[package.metadata.cuda.{group}.{name}]`"), &KEYS)
                });
            }
        }
        Ok(unit)
    }

    /// Adds the keys that the build script gives for this unit.
    pub fn add(&mut self, given: &Given) -> Result<()> {
        for node in &given.0 {
            if matches!(&*node.key.value, "min-arch" | "only") {
                self.request.limit = ArchLimit::None;
            }
            self.read_key(node)?;
        }
        Ok(())
    }

    /// Refuses `fallback-sources` on a unit that is never skipped, and `required-features` that are
    /// not among the package's `features`.
    pub(super) fn check_conditions(&self, features: &[String]) -> Result<()> {
        if let Some(source) = self.fallback_sources.first().filter(|_| !self.request.optional) {
            return Err(invalid(
                format!("{self} is never skipped, so it has no use for `fallback-sources`"),
                &source.origin,
            )
            .help("set `optional = true`"));
        }
        let Some(Sourced { value: name, origin }) =
            self.required_features.iter().find(|name| !features.contains(&name.value))
        else {
            return Ok(());
        };
        let help = match closest(name, features.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("add `{name} = []` to `[features]`"),
        };
        Err(invalid(format!("the package has no feature `{name}`"), origin).help(help))
    }

    fn read_key(&mut self, node: &Node) -> Result<bool> {
        let paths = || node.paths("[\"cuda/*.cu\"]");
        match node.key.value.as_str() {
            "sources" => self.sources.extend(paths()?),
            "exclude" => self.exclude.extend(paths()?),
            "fallback-sources" => self.fallback_sources.extend(paths()?),
            "cfg" => {
                for name in node.texts("\"has_marlin\"")? {
                    self.cfgs.push(cfg_name(name)?);
                }
            }
            "required-features" => {
                let names = node.texts("[\"cuda\"]")?;
                self.required_features
                    .extend(names.iter().map(|it| it.origin.of(it.value.to_owned())));
            }
            "min-arch" | "only" if !matches!(self.request.limit, ArchLimit::None) => {
                return Err(invalid(
                    "`min-arch` and `only` cannot be used together",
                    &node.key.origin,
                )
                .help("keep `only`, which exempts every other GPU already"));
            }
            "min-arch" => self.request.limit = ArchLimit::MinArch(lists::floor(node)?),
            "only" => {
                self.request.limit =
                    ArchLimit::Only(lists::explicit_archs(node, &[Form::Default, Form::SassOnly])?)
            }
            "toolkit" => self.toolkit = Some(super::toolkit_requirement(node)?),
            "optional" => self.request.optional = node.flag()?,
            "require-kernels" => {
                let entries = node.table("{ \"gemm_fp8*\" = \"8.9\" }")?;
                for entry in entries {
                    self.request.required_kernels.push(required_kernel(entry)?);
                }
            }
            "launch" => {
                for entry in node.table("{ gemm = { threads = 256 } }")? {
                    self.request.launches.push(launch::read(entry)?);
                }
            }
            "prebuilt" => self.prebuilt = Some(Prebuilt::read(node)?),
            "bindings" => {
                let Sourced { value, origin } = node.text("\"src/ops.rs\"")?;
                let file = inside_package(value).filter(|it| it.extension() == Some("rs".as_ref()));
                self.bindings = Some(origin.of(file.ok_or_else(|| {
                    invalid(format!("`{value}` is not a `.rs` file inside the package"), &origin)
                        .help("for example: `bindings = \"src/ops.rs\"`")
                })?));
            }
            "rdc" => {
                self.rdc = node.flag()?;
                if self.rdc && self.kind == UnitKind::Module {
                    return Err(invalid(
                        "`rdc` is for libraries: each file of a module stands alone",
                        &node.key.origin,
                    )
                    .help("remove it, or move the unit under `libs`"));
                }
            }
            _ => return self.options.read(node, Path::new("")),
        }
        Ok(true)
    }

    /// Refuses a name that cannot serve as a file name, a linker argument, a cfg value and a Rust
    /// module, or that clashes with an `earlier` unit's.
    pub(super) fn check_name(&self, earlier: &[UnitConfig]) -> Result<()> {
        let Sourced { value: name, origin } = &self.request.name;
        let refuse =
            |why: &str| invalid(format!("`{name}` cannot name a {}: {why}", self.kind), origin);
        let folded = |name: &str| name.to_ascii_lowercase().replace('-', "_");
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if !is_word || !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name.len() > 100 {
            Err(refuse("a name must be one word of at most 100 characters")
                .help("start with a letter, and use only letters, digits, `_` and `-`"))
        } else if ["self", "super", "crate"].contains(&folded(name).as_str()) {
            Err(refuse("Rust reserves it").help(format!("call it `{name}_kernels`")))
        } else if self.kind == UnitKind::Lib
            && SYSTEM_LIBRARIES.split(' ').any(|system| system == name)
        {
            Err(refuse("it would hide the system's library from the linker")
                .help(format!("call it `{name}_kernels`")))
        } else if let Some(twin) = earlier.iter().find(|unit| folded(unit.name()) == folded(name)) {
            Err(refuse(&format!("there is {twin} already"))
                .at(&twin.request.name.origin)
                .help("rename one of them"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn inside_package(text: &str) -> Option<PathBuf> {
    let path =
        PathBuf::from_iter(Path::new(text).components().filter(|it| *it != Component::CurDir));
    let is_inside =
        !text.contains("://") && path.components().all(|part| matches!(part, Component::Normal(_)));
    (is_inside && path.file_name().is_some()).then_some(path)
}

fn cfg_name(Sourced { value: name, origin }: Sourced<&str>) -> Result<String> {
    const TAKEN: &str = "_ true false self Self super crate unix windows test doc doctest miri clippy \
        feature panic proc_macro debug_assertions overflow_checks fatbin_unit";
    let is_word = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !name.starts_with("target_") && TAKEN.split(' ').all(|taken| taken != name) {
        return Ok(name.to_owned());
    }
    Err(invalid(format!("`{name}` cannot name a cfg of your own"), &origin)
        .help("use a Rust identifier that means nothing else, such as `has_marlin`"))
}

fn required_kernel(entry: &Node) -> Result<Sourced<RequiredKernel>> {
    let (pattern, floor) = (lists::kernel_pattern(entry)?, lists::floor(entry)?.value);
    Ok(entry.key.origin.of(RequiredKernel { pattern, floor }))
}

impl fmt::Display for UnitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            UnitKind::Lib => "library",
            UnitKind::Module => "module",
        })
    }
}

impl fmt::Display for UnitConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} `{}`", self.kind, self.name())
    }
}
