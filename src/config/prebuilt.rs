//! The `prebuilt` key: where a unit's compiled files are.

use std::path::PathBuf;

use super::document::{Node, Value, invalid};
use super::unit::inside_package;
use crate::error::{Result, Sourced};

const KEYS: [&str; 2] = ["dir", "url"];
const DIR_EXAMPLE: &str = "\"prebuilt/ops\"";
const URL_EXAMPLE: &str = "\"https://example.com/releases/v{version}\"";

#[derive(Clone, Debug)]
pub(crate) struct Prebuilt {
    /// The folder, relative to the package, that holds the index. Without a `url`, it holds the
    /// files too.
    pub dir: PathBuf,
    /// The URL of the folder that holds the files. `{version}` stands for the package's version.
    pub url: Option<String>,
}

impl Prebuilt {
    pub(super) fn read(node: &Node) -> Result<Sourced<Self>> {
        let mut dir = Some(node);
        if let Value::Table(entries) = &node.value {
            if let Some(entry) = entries.iter().find(|it| !KEYS.contains(&&*it.key.value)) {
                return Err(entry.unknown("`prebuilt`", &KEYS));
            }
            dir = node.get("dir");
        }
        let dir = dir.ok_or_else(|| {
            invalid("`prebuilt` needs a folder of the package for its index", &node.origin)
                .help(format!("add `dir = {DIR_EXAMPLE}`"))
        })?;
        let Sourced { value, origin } = dir.text(DIR_EXAMPLE)?;
        let dir = inside_package(value).ok_or_else(|| {
            invalid(format!("`{value}` is not a folder inside the package"), &origin)
                .help(format!("for example: `prebuilt = {DIR_EXAMPLE}`"))
                .help(format!(
                    "to download the files, give both keys: `{{ dir = {DIR_EXAMPLE}, url = {URL_EXAMPLE} }}`"
                ))
        })?;
        Ok(origin.of(Prebuilt { dir, url: node.get("url").map(url).transpose()? }))
    }
}

fn url(node: &Node) -> Result<String> {
    let Sourced { value, origin } = node.text(URL_EXAMPLE)?;
    let (url, help) = (value.trim(), format!("for example: `url = {URL_EXAMPLE}`"));
    if !is_web_url(url) {
        return Err(invalid("`url` must be an https or http URL", &origin)
            .help(help)
            .help("to use files from a folder, set FATBIN_PREBUILT_MIRROR"));
    }
    let mut names = url.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let is_word = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || "_- ".contains(c));
    match names.find(|name| *name != "version" && is_word(name)) {
        Some(name) => Err(invalid(format!("`{{{name}}}` is not a placeholder that `url` knows"), &origin)
            .note("only `{version}` is replaced; each file's name already includes its unit and its target")
            .help(help)),
        None => Ok(url.to_owned()),
    }
}

pub(crate) fn is_web_url(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    ["https", "http"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        && !rest.is_empty()
        && !rest.contains(char::is_control)
}
