//! The manifest's `cuda` table and the variables that override it, each value with its origin.

mod cargo_config;
mod document;
mod git;
mod given;
mod headers;
mod invocation;
mod launch;
mod lists;
mod manifest;
mod options;
mod prebuilt;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod unit;
mod variables;
mod workspace;

use std::path::{Path, PathBuf};

pub(crate) use cargo_config::{is_offline, with_cargo_variables};
use document::{Node, Value, invalid};
pub(crate) use git::is_git_checkout;
pub(crate) use given::Given;
pub(crate) use headers::{Fetch, Headers};
pub(crate) use invocation::Invocation;
pub(crate) use lists::parse_archs;
pub(crate) use manifest::Outline;
use manifest::Table;
pub(crate) use options::Options;
pub(crate) use prebuilt::{Prebuilt, is_web_url};
pub(crate) use settings::{CachePlace, CacheSettings, Settings, size};
pub(crate) use sources::{Sources, is_built_already, is_device_code};
pub(crate) use unit::{UnitConfig, UnitKind};
pub(crate) use variables::CUDART_VARIABLE;
pub(crate) use workspace::Workspace;

use crate::arch::CudaVersion;
use crate::error::{Origin, Result, Sourced};
use crate::plan::{LocalGpu, Request};
use crate::record::Cudart;
use crate::sys::{Env, is_off};
use crate::toolkit::Requirement;

const KEYS: [&str; 18] = [
    "allow",
    "archs",
    "archs-env",
    "prefer-native",
    "ptx",
    "gpus",
    "min-driver",
    "toolkit",
    "local-gpu",
    "flags",
    "include",
    "defines",
    "compress",
    "cudart",
    "link",
    "workspace",
    "libs",
    "modules",
];

/// Everything that a package says about its CUDA code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub package_dir: PathBuf,
    pub request: Request,
    pub toolkit: Option<Sourced<Requirement>>,
    pub options: Options,
    /// `compress = false`.
    pub is_uncompressed: bool,
    pub cudart: Cudart,
    /// Further libraries, as the linker's `-l` names them.
    pub link: Vec<Sourced<String>>,
    pub allow: Vec<Allowance>,
    /// The libraries and modules. Libraries are in the order of the manifest, which is their link
    /// order.
    pub units: Vec<UnitConfig>,
    /// Variables that may replace `archs`, after `FATBIN_ARCHS`.
    pub archs_env: Vec<String>,
    /// `prefer-native = "dev"`.
    pub is_native_for_dev_only: bool,
    /// `cargo install` is building this downloaded package, and no variable has replaced its
    /// `archs`.
    pub is_being_installed: bool,
    /// The package's Cargo features, on or off.
    features: Vec<String>,
}

/// The `allow` key: errors that an author turns into warnings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Allowance {
    UnregisteredLaunch,
    SharedLauncher,
    DependencyGap,
    LaunchLimit,
}

impl Allowance {
    pub fn name(self) -> &'static str {
        match self {
            Allowance::UnregisteredLaunch => "unregistered-launch",
            Allowance::SharedLauncher => "shared-launcher",
            Allowance::DependencyGap => "dependency-gap",
            Allowance::LaunchLimit => "launch-limit",
        }
    }

    fn read(node: &Node) -> Result<Vec<Self>> {
        let all = [
            Self::UnregisteredLaunch,
            Self::SharedLauncher,
            Self::DependencyGap,
            Self::LaunchLimit,
        ];
        node.items().iter().map(|item| item.choice(&all.map(|it| (it.name(), it)))).collect()
    }
}

impl Config {
    /// Reads the manifest at an absolute path.
    pub fn load(env: &Env, manifest: &Path) -> Result<Self> {
        Self::load_with(env, manifest, &Given::default(), None)
    }

    /// Reads the manifest of a dependency of the package whose manifest is `dependent`.
    pub fn load_dependency(env: &Env, manifest: &Path, dependent: Option<PathBuf>) -> Result<Self> {
        let folder = std::env::current_dir().unwrap_or_default();
        let cargo = Invocation { folder, manifest: dependent, installs_a_download: false };
        Self::load_with(env, manifest, &Given::default(), Some(&cargo))
    }

    /// Reads the manifest, and then the keys that the build script has `given`. If those include
    /// `archs`, the manifest needs no `cuda` table. If `cargo` is `None`, Cargo is assumed to be
    /// building the package's own workspace.
    pub fn load_with(
        env: &Env,
        manifest: &Path,
        given: &Given,
        cargo: Option<&Invocation>,
    ) -> Result<Self> {
        let needs_table = !given.0.iter().any(|node| node.key.value == "archs");
        let tables = manifest::read(env, manifest, needs_table)?;
        let mut config = Config {
            package_dir: tables.package.dir.clone(),
            features: tables.features,
            ..Config::default()
        };
        if let Some(workspace) = &tables.workspace {
            config.read_workspace(workspace)?;
        }
        for node in tables.package.node.children().iter().chain(&given.0) {
            config.read_key(node, Path::new(""), "`[package.metadata.cuda]`")?;
        }
        config.request.is_downloaded = is_downloaded(&config.package_dir);
        config.read_variables(env, manifest, cargo)?;
        config.is_being_installed = config.request.is_downloaded
            && !config.request.overridden
            && (!tables.has_library || cargo.is_some_and(|cargo| cargo.installs_a_download));
        if config.request.archs.is_empty() {
            return Err(invalid("`[package.metadata.cuda]` has no `archs`", &tables.package.node.key.origin)
                .note("the list is never guessed from the GPU of whoever builds")
                .help("add `archs = [\"all-major\"]` to ship widely, or `archs = [\"native\"]` for this machine"));
        }
        Ok(config)
    }

    /// Validates the keys once the build script has added its own. Also makes include folders
    /// inside the package relative, so that the output does not depend on where the checkout is.
    pub fn finish(mut self) -> Result<Self> {
        let units = self.units.iter_mut().flat_map(|unit| &mut unit.options.include);
        for folder in self.options.include.iter_mut().chain(units) {
            if let Ok(inside) = folder.value.strip_prefix(&self.package_dir) {
                folder.value = inside.to_owned();
            }
        }
        self.options.check(&self.package_dir)?;
        for (index, unit) in self.units.iter().enumerate() {
            unit.check_name(&self.units[..index])?;
            unit.check_conditions(&self.features)?;
            if let Some(folder) = &unit.prebuilt {
                let has_same = |other: &&UnitConfig| {
                    other.prebuilt.iter().any(|it| it.value.dir == folder.value.dir)
                };
                if let Some(other) = self.units[..index].iter().find(has_same) {
                    let what = format!("{other} is prebuilt into the same folder");
                    return Err(
                        invalid(what, &folder.origin).help("give each unit a folder of its own")
                    );
                }
            }
            unit.options.check(&self.package_dir)?;
            if let Some(flag) =
                unit.options.parsed_flags().iter().find(|flag| flag.option == "-ccbin")
            {
                let origin = &unit.options.flags[flag.words.start].origin;
                return Err(invalid(
                    "a library or a module cannot choose its own host compiler",
                    origin,
                )
                .help("move `-ccbin` to the package's `flags`"));
            }
        }
        Ok(self)
    }

    /// Switches off each unit that requires a Cargo feature which is not on.
    pub fn keep_to_features(&mut self, is_on: impl Fn(&str) -> bool) {
        for unit in &mut self.units {
            unit.is_enabled &= unit.required_features.iter().all(|feature| is_on(&feature.value));
        }
    }

    /// The package's options, then the unit's.
    pub fn options_of(&self, unit: &UnitConfig) -> Options {
        let mut options = self.options.clone();
        options.extend(&unit.options);
        options
    }

    fn read_workspace(&mut self, workspace: &Table) -> Result<()> {
        // Make the workspace's paths relative where possible, so that nvcc's arguments do not
        // depend on where the checkout is.
        let base = match self.package_dir.strip_prefix(&workspace.dir) {
            Ok(below) => below.components().map(|_| "..").collect(),
            Err(_) => workspace.dir.clone(),
        };
        for node in workspace.node.children() {
            if ["libs", "modules", "workspace"].contains(&node.key.value.as_str()) {
                let what = format!("`{}` cannot be inherited", node.key.value);
                return Err(invalid(what, &node.key.origin)
                    .help("move it to a package's `[package.metadata.cuda]`"));
            }
            self.read_key(node, &base, "`[workspace.metadata.cuda]`")?;
        }
        Ok(())
    }

    fn read_key(&mut self, node: &Node, base: &Path, place: &str) -> Result<()> {
        match node.key.value.as_str() {
            "archs" => self.request.archs = lists::archs(node)?,
            "archs-env" => {
                let names = node.texts("[\"TORCH_CUDA_ARCH_LIST\"]")?;
                self.archs_env = names.into_iter().map(variable_name).collect::<Result<_>>()?;
            }
            "prefer-native" => {
                self.is_native_for_dev_only =
                    matches!(&node.value, Value::Text(word) if word.eq_ignore_ascii_case("dev"));
                let is_on = self.is_native_for_dev_only
                    || node
                        .flag()
                        .map_err(|_| node.expected("true, false or \"dev\"", "\"dev\""))?;
                self.request.prefer_native = is_on.then(|| node.origin.clone());
            }
            "link" => {
                for name in node.texts("[\"cublas\"]")? {
                    self.link.push(library_name(name)?);
                }
            }
            "ptx" => self.request.ptx = lists::ptx_policy(node)?,
            "gpus" => self.request.gpus = lists::gpus(node)?,
            "min-driver" => {
                self.request.min_driver = Some(parsed(node, "\"12.4\"", CudaVersion::parse_driver)?)
            }
            "toolkit" => self.toolkit = Some(toolkit_requirement(node)?),
            "local-gpu" => {
                use LocalGpu::*;
                self.request.local_gpu =
                    node.choice(&[("any", Any), ("all", All), ("warn", Warn), ("ignore", Ignore)])?;
            }
            "compress" => self.is_uncompressed = !node.flag()?,
            "cudart" => self.cudart = node.choice(&Cudart::WORDS)?,
            "allow" => self.allow = Allowance::read(node)?,
            "workspace" => {}
            group @ ("libs" | "modules") => {
                let kind = if group == "libs" { UnitKind::Lib } else { UnitKind::Module };
                for table in node.table("{ kernels = { sources = [\"cuda/*.cu\"] } }")? {
                    self.units.push(UnitConfig::read(kind, table, group)?);
                }
            }
            _ if self.options.read(node, base)? => {}
            key if unit::KEYS.contains(&key) => {
                return Err(invalid(
                    format!("`{key}` is a key of a library or a module"),
                    &node.key.origin,
                )
                .help(
                    "put it under `[package.metadata.cuda.libs.NAME]` for host and device code, \
                     or `[package.metadata.cuda.modules.NAME]` for device code only",
                ));
            }
            _ => return Err(node.unknown(place, &KEYS)),
        }
        Ok(())
    }
}

fn parsed<T>(node: &Node, example: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Sourced<T>> {
    let Sourced { value, origin } = node.text(example)?;
    parse(value).map(|value| origin.of(value)).map_err(|error| error.at(&origin))
}

fn toolkit_requirement(node: &Node) -> Result<Sourced<Requirement>> {
    parsed(node, "\">=12.4\"", Requirement::parse)
}

fn variable_name(Sourced { value, origin }: Sourced<&str>) -> Result<String> {
    if !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(value.to_owned());
    }
    Err(invalid(format!("`{value}` is not the name of a variable"), &origin)
        .help("use only letters, digits and `_`, as in `TORCH_CUDA_ARCH_LIST`"))
}

fn library_name(Sourced { value, origin }: Sourced<&str>) -> Result<Sourced<String>> {
    let is_word = value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-+".contains(c));
    let help = match value {
        "cudart" | "cudart_static" | "cudadevrt" => {
            "remove it: the `cudart` key says how the runtime is linked"
        }
        _ if !is_word => "write the name alone: `cublas` for libcublas.so",
        _ => return Ok(origin.of(value.to_owned())),
    };
    Err(invalid(format!("`{value}` cannot be used in `link`"), &origin).help(help))
}

/// Whether a package came from a registry or git. Cargo does not say, but it marks what it unpacks or vendors.
pub(crate) fn is_downloaded(package_dir: &Path) -> bool {
    let is_marked =
        |at: &Path| at.join(".cargo-ok").exists() || at.join(".cargo-checksum.json").exists();
    package_dir.ancestors().any(is_marked)
}

/// Whether Cargo builds with the `dev` profile, or one that inherits from it.
pub(crate) fn is_dev_build(env: &Env) -> bool {
    env.unwatched_var("PROFILE").is_some_and(|profile| profile == "debug")
}

/// The environment variable that asks to skip compilation, if one is set. `own` lists the names
/// that the build script gave to `skip_env`.
pub(crate) fn skip_requested(env: &Env, own: &[String]) -> Result<Option<Origin>> {
    for name in ["FATBIN_SKIP", "DOCS_RS"].into_iter().chain(own.iter().map(String::as_str)) {
        if let Some(set) = env.text(name)?.filter(|set| !is_off(set.value)) {
            return Ok(Some(set.origin));
        }
    }
    Ok(None)
}
