//! `cargo fatbin cache`.

use std::path::PathBuf;

use serde::Serialize;

use super::Outcome;
use super::output::{bytes, print, print_json, table};
use crate::compile::Cache;
use crate::config::{CachePlace, CacheSettings, with_cargo_variables};
use crate::error::{Code, Error, Origin, Printable, Result};
use crate::script::prebuilt::download_dir;
use crate::sys::{Env, files};

const VARIABLE: &str = "FATBIN_CACHE_DIR";

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Remove every compiled result and every downloaded prebuilt file
    Clear,
}

/// The fields are the JSON output.
#[derive(Serialize)]
struct Summary {
    schema: u32,
    path: String,
    entries: usize,
    size: u64,
    limit: u64,
    /// The bytes of the prebuilt files that builds have downloaded.
    downloads: u64,
}

pub(super) fn run(args: &Args, env: Env) -> Result<Outcome> {
    let env = with_cargo_variables(env, &std::env::current_dir().unwrap_or_default());
    let settings = CacheSettings::read(&env)?;
    let folder = folder(&env, settings.place)?;
    // Without this check, a folder that cannot be read would be reported as empty.
    if let Err(cause) = folder.read_dir()
        && cause.kind() != std::io::ErrorKind::NotFound
    {
        return Err(Error::io("read", &folder, &cause));
    }
    let entries = Cache::entry_files(&folder);
    let downloads = kept_downloads(&env);
    let summary = Summary {
        schema: 1,
        path: folder.display().to_string(),
        entries: entries.len(),
        size: entries.iter().map(|entry| entry.size).sum(),
        limit: settings.size_limit,
        downloads: downloads.iter().flat_map(|path| path.metadata()).map(|it| it.len()).sum(),
    };
    match args.action {
        Some(Action::Clear) => {
            for entry in &entries {
                files::remove(&entry.path)?;
            }
            print(&format!("Removed {} from {}", bytes(summary.size), Printable(&summary.path)))?;
            for path in &downloads {
                files::remove(path)?;
            }
            if !downloads.is_empty() {
                print(&format!(
                    "Removed {} of downloaded prebuilt files",
                    bytes(summary.downloads)
                ))?;
            }
        }
        None if args.json => print_json(&summary)?,
        None => print(&summary.text())?,
    }
    Ok(Outcome::Fine)
}

fn folder(env: &Env, place: CachePlace) -> Result<PathBuf> {
    match place {
        CachePlace::Folder(folder) => Ok(folder),
        CachePlace::Default => Cache::user_dir(env).ok_or_else(|| {
            Error::new(Code::ConfigInvalid, "this user has no folder for caches")
                .note("so each build keeps its results in its own target folder")
                .help(format!("set XDG_CACHE_HOME or {VARIABLE} to an absolute path"))
        }),
        CachePlace::Off => Err(Error::new(Code::ConfigInvalid, "the compile cache is off")
            .at(&Origin::Variable(VARIABLE.to_owned()))
            .help("unset the variable, or set it to the folder of the cache that you mean")),
    }
}

/// The prebuilt files that builds have downloaded. Other files in the same folder are left out.
fn kept_downloads(env: &Env) -> Vec<PathBuf> {
    let mut paths = download_dir(env).map(|folder| files::list(&folder)).unwrap_or_default();
    let is_hash = |text: &str| text.len() == 16 && u64::from_str_radix(text, 16).is_ok();
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split_once('-').is_some_and(|(start, _)| is_hash(start))
    });
    paths
}

impl Summary {
    fn text(&self) -> String {
        let rows = [
            ("folder", self.path.clone()),
            ("entries", self.entries.to_string()),
            ("size", format!("{} of at most {}", bytes(self.size), bytes(self.limit))),
            ("downloads", bytes(self.downloads)),
        ];
        table(&rows.map(|(heading, value)| vec![heading.to_owned(), value]))
    }
}
