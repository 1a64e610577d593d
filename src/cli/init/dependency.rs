//! Where a new package gets fatbin from.

use std::fs;
use std::path::{Path, PathBuf, absolute};

use super::edit::Manifest;
use crate::error::{Code, Error, Origin, Result};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Dependency {
    Registry,
    Path(String),
    Git { url: String, rev: Option<String> },
}

impl Dependency {
    /// The checkout that `--path` names. `is_in_package` says that the current folder is the package's.
    pub fn at_path(dir: &Path, is_in_package: bool) -> Result<Self> {
        let refuse = |why: &str| {
            Error::new(Code::ConfigInvalid, format!("`{}` {why}", dir.display()))
                .at(&Origin::Option("--path"))
                .help("give the folder of fatbin's own Cargo.toml; to choose the package to set up, use --manifest-path")
        };
        if !holds_fatbin(dir) {
            return Err(refuse("does not hold the fatbin crate"));
        }
        // Cargo resolves a relative path from the manifest's folder, which may not be the current
        // folder.
        let path = if is_in_package {
            dir.to_owned()
        } else {
            absolute(dir).map_err(|cause| Error::io("find", dir, &cause))?
        };
        path.to_str()
            .map(|text| Dependency::Path(text.to_owned()))
            .ok_or_else(|| refuse("is not valid Unicode"))
    }

    /// The source that this program was built from.
    pub fn of_this_program() -> Result<Self> {
        // `cargo install` writes ROOT/bin/cargo-fatbin, and records its source in ROOT/.crates.toml.
        let root = |program: PathBuf| Some(program.parent()?.parent()?.to_owned());
        let installs = std::env::current_exe()
            .ok()
            .and_then(root)
            .and_then(|root| fs::read_to_string(root.join(".crates.toml")).ok());
        Self::built_in(env!("CARGO_MANIFEST_DIR"), &installs.unwrap_or_default())
    }

    fn built_in(dir: &str, installs: &str) -> Result<Self> {
        // Cargo unpacks into registry/src/INDEX/CRATE and git/checkouts/REPOSITORY/COMMIT.
        let cache = Path::new(dir).ancestors().nth(2).unwrap_or(Path::new(""));
        if cache.ends_with("registry/src") {
            Ok(Dependency::Registry)
        } else if let Some(git) = git_install(installs).filter(|_| cache.ends_with("git/checkouts"))
        {
            Ok(git)
        } else if holds_fatbin(Path::new(dir)) {
            Ok(Dependency::Path(dir.to_owned()))
        } else {
            let what = format!("cargo-fatbin was built from `{dir}`, which no longer holds fatbin");
            Err(Error::new(Code::ConfigInvalid, what)
                .help("say where fatbin is, with `--path DIR` or `--git URL`"))
        }
    }
}

fn holds_fatbin(dir: &Path) -> bool {
    Manifest::read(&dir.join("Cargo.toml"))
        .is_ok_and(|found| found.package_name() == Some("fatbin"))
}

/// Reads the line `"fatbin 0.1.0 (git+URL?branch=NAME#COMMIT)" = ["cargo-fatbin"]` of .crates.toml.
fn git_install(installs: &str) -> Option<Dependency> {
    let line = installs.lines().find(|line| line.starts_with("\"fatbin "))?;
    let (address, rev) = line.split_once("(git+")?.1.rsplit_once(")\"")?.0.rsplit_once('#')?;
    let url = address.split('?').next()?;
    Some(Dependency::Git { url: url.to_owned(), rev: Some(rev.to_owned()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTALLS: &str = r#"[v1]
"aaa 1.0.0 (git+https://example.com/aaa#111)" = ["aaa"]
"fatbin 0.1.0 (git+https://example.com/fatbin?branch=next#abc123)" = ["cargo-fatbin"]
"#;

    #[test]
    fn the_default_is_the_source_that_the_program_was_built_from() {
        let built_in = |dir| Dependency::built_in(dir, INSTALLS).unwrap();
        assert_eq!(built_in("/cargo/registry/src/index-1/fatbin-0.1.0"), Dependency::Registry);
        assert_eq!(
            built_in("/cargo/git/checkouts/fatbin-1/abc"),
            Dependency::Git {
                url: "https://example.com/fatbin".into(),
                rev: Some("abc123".into())
            }
        );
        let checkout = env!("CARGO_MANIFEST_DIR");
        assert_eq!(built_in(checkout), Dependency::Path(checkout.into()));
    }

    #[test]
    fn a_source_that_is_gone_is_refused() {
        for dir in ["/gone/fatbin", "/gone/git/checkouts/fatbin-1/abc"] {
            let error = Dependency::built_in(dir, "").unwrap_err().to_string();
            assert!(error.contains(dir) && error.contains("--path DIR"), "{error}");
        }
    }
}
