//! Adding to a Cargo.toml without disturbing what is there.

use std::fs;
use std::path::Path;

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, Value, value};

use super::dependency::Dependency;
use crate::error::{Code, Error, Origin, Result};
use crate::sys::{files, real_path};

pub(super) const BOM: &str = "\u{feff}";
const TABLE: [&str; 3] = ["package", "metadata", "cuda"];

pub(super) struct Manifest {
    original: String,
    document: DocumentMut,
    is_changed: bool,
}

fn invalid(what: String) -> Error {
    Error::new(Code::ConfigInvalid, what).at(&Origin::File("Cargo.toml".into()))
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let original = fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?;
        let document: DocumentMut =
            original.trim_start_matches(BOM).parse().map_err(|cause: toml_edit::TomlError| {
                invalid("the manifest is not valid TOML".to_owned())
                    .output(&cause.to_string())
                    .help("correct that line")
            })?;
        if !document.contains_key("package") {
            return Err(invalid("this is a workspace's manifest, not a package's".to_owned())
                .help("run this in the member that will hold the CUDA code"));
        }
        Ok(Manifest { original, document, is_changed: false })
    }

    fn get(&self, path: &[&str]) -> Option<&Item> {
        path.iter().try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    pub fn package_name(&self) -> Option<&str> {
        self.get(&["package", "name"])?.as_str()
    }

    /// The crate name of the package's library, if it has one.
    pub fn library_name(&self, dir: &Path) -> Option<String> {
        let name = self.get(&["lib", "name"]).and_then(Item::as_str).or(self.package_name())?;
        (self.document.contains_key("lib") || dir.join("src/lib.rs").exists())
            .then(|| name.replace('-', "_"))
    }

    /// Cargo links the kernels into the package's library if it has one, and an example cannot link
    /// a library that is only a cdylib or a staticlib.
    pub fn examples_can_link(&self) -> bool {
        let types = self.get(&["lib", "crate-type"]).and_then(Item::as_array);
        types.is_none_or(|types| {
            types.iter().any(|kind| matches!(kind.as_str(), Some("lib" | "rlib" | "dylib")))
        })
    }

    /// The build script's path in the package.
    pub fn build_script(&self) -> Result<String> {
        match self.get(&["package", "build"]) {
            Some(item) if item.as_bool() == Some(false) => {
                Err(invalid("`build = false` turns the build script off".to_owned())
                    .help("remove that line"))
            }
            item => Ok(item.and_then(Item::as_str).unwrap_or("build.rs").to_owned()),
        }
    }

    /// Sets a key unless it is set, and creates the tables above it. Returns whether it set the key.
    fn add(&mut self, tables: &[&str], key: &str, item: Item) -> Result<bool> {
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        let mut is_inline = false;
        for name in tables {
            let mut blank = Table::new();
            blank.set_implicit(true);
            let blank = if is_inline { value(InlineTable::new()) } else { Item::Table(blank) };
            let entry = table.entry(name).or_insert(blank);
            is_inline = entry.is_inline_table();
            table = entry
                .as_table_like_mut()
                .ok_or_else(|| invalid(format!("`{name}` is not a table")).help("remove it"))?;
        }
        let is_new = !table.contains_key(key);
        if is_new {
            table.insert(key, item);
            self.is_changed = true;
        }
        Ok(is_new)
    }

    pub fn has_fatbin(&self) -> bool {
        self.get(&["build-dependencies", "fatbin"]).is_some()
    }

    pub fn add_fatbin(&mut self, dependency: &Dependency) -> Result<()> {
        let inline = |keys: &[(&str, &String)]| value(InlineTable::from_iter(keys.iter().copied()));
        let item = match dependency {
            Dependency::Registry => value(concat!(
                env!("CARGO_PKG_VERSION_MAJOR"),
                ".",
                env!("CARGO_PKG_VERSION_MINOR")
            )),
            Dependency::Path(dir) => inline(&[("path", dir)]),
            Dependency::Git { url, rev: None } => inline(&[("git", url)]),
            Dependency::Git { url, rev: Some(rev) } => inline(&[("git", url), ("rev", rev)]),
        };
        self.add(&["build-dependencies"], "fatbin", item).map(drop)
    }

    /// With these features, cudarc builds without a toolkit and works with any driver from CUDA
    /// 12.0 on.
    pub fn add_cudarc(&mut self) -> Result<()> {
        if self.get(&["dev-dependencies", "cudarc"]).is_some() {
            return Ok(());
        }
        let features =
            Array::from_iter(["std", "driver", "nvrtc", "dynamic-loading", "cuda-12000"]);
        let keys: [(&str, Value); 3] = [
            ("version", "0.19".into()),
            ("default-features", false.into()),
            ("features", features.into()),
        ];
        self.add(&["dependencies"], "cudarc", value(InlineTable::from_iter(keys))).map(drop)
    }

    fn key(&self, key: &str) -> Option<&Item> {
        self.get(&TABLE)?.get(key)
    }

    /// Whether the `cuda` table sets or inherits `archs`.
    pub fn has_archs(&self) -> bool {
        self.key("archs").is_some() || self.key("workspace").and_then(Item::as_bool) == Some(true)
    }

    pub fn add_archs(&mut self, archs: &[String]) -> Result<()> {
        self.add(&TABLE, "archs", value(Array::from_iter(archs))).map(drop)
    }

    /// Returns whether the key was written. In an inline table, the comment is left out.
    pub fn add_min_driver(&mut self, driver: &str, comment: &[String]) -> Result<bool> {
        let is_new = self.add(&TABLE, "min-driver", value(driver))?;
        let table = TABLE.iter().fold(self.document.as_item_mut(), |item, key| &mut item[key]);
        if is_new
            && let Some(mut key) = table.as_table_mut().and_then(|it| it.key_mut("min-driver"))
        {
            let lines = comment.iter().map(|line| format!("# {line}\n"));
            key.leaf_decor_mut().set_prefix(String::from_iter(lines));
        }
        Ok(is_new)
    }

    /// Adds a unit to `libs` or `modules`, unless that group has a unit. Returns whether it added one.
    pub fn add_unit(&mut self, group: &str, name: &str, sources: &str) -> Result<bool> {
        let unit = ["package", "metadata", "cuda", group, name];
        let units = self.get(&unit[..4]).and_then(Item::as_table_like);
        if units.is_some_and(|units| !units.is_empty()) {
            return Ok(false);
        }
        self.add(&unit, "sources", value(Array::from_iter([sources])))
    }

    pub fn add_bindings(&mut self, group: &str, name: &str, path: &str) -> Result<bool> {
        self.add(&["package", "metadata", "cuda", group, name], "bindings", value(path))
    }

    pub fn has_cudarc_only_for_dev(&self) -> bool {
        self.get(&["dependencies", "cudarc"]).is_none()
    }

    /// Writes the file if anything was added, and says whether it did.
    pub fn save(&self, path: &Path) -> Result<bool> {
        if !self.is_changed {
            return Ok(false);
        }
        // The parser drops a byte order mark and carriage returns, so they are restored here.
        let mut text = self.document.to_string();
        if self.original.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if self.original.starts_with(BOM) {
            text.insert_str(0, BOM);
        }
        let path = real_path(path).unwrap_or_else(|| path.to_owned());
        files::write(&path, text.as_bytes()).map(|()| true)
    }
}
