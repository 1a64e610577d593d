//! `--policy`: a fleet of GPUs, and the files that need not run on all of it.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use serde::Deserialize;
use toml::Spanned;

use crate::arch::{Capability, CudaVersion, parse_gpu};
use crate::coverage::Deployment;
use crate::error::{Code, Error, Origin, Result};

#[derive(Default)]
pub(super) struct Policy {
    pub fleet: Vec<Deployment>,
    /// The fleet's GPUs as they are written.
    pub cards: Vec<String>,
    pub exceptions: Vec<Exception>,
    /// On each GPU, one of the files that each of these matches must run.
    pub any_of: Vec<Files>,
}

pub(super) struct Exception {
    pub files: Files,
    pub reason: String,
    /// `None` for all.
    pub gpus: Option<Vec<Capability>>,
}

pub(super) struct Files {
    pub glob: Pattern,
    pub origin: Origin,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Document {
    fleet: Vec<FleetTable>,
    except: Vec<ExceptTable>,
    any_of: Vec<AnyOfTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FleetTable {
    gpu: Spanned<String>,
    driver: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExceptTable {
    files: Spanned<String>,
    reason: Spanned<String>,
    gpus: Option<Vec<Spanned<String>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AnyOfTable {
    files: Spanned<String>,
}

const SHAPE: &str = "a policy has `[[fleet]]` with `gpu` and `driver`, `[[except]]` with `files`, \
                     `reason` and `gpus`, and `[[any-of]]` with `files`; values are in quotes";

impl Policy {
    pub fn load(path: &Path) -> Result<Self> {
        let text = String::from_utf8(crate::sys::files::read(path)?).map_err(|_| {
            let error = Error::new(Code::ConfigInvalid, "the policy is not UTF-8");
            error.at(&Origin::File(path.to_owned())).help("save it as UTF-8")
        })?;
        Policy::parse(path, &text)
    }

    /// Whether a file need not start: it is excepted on every GPU, or is one of several variants.
    pub fn excuses(&self, path: &str) -> bool {
        let everywhere = self.exceptions.iter().filter(|it| it.gpus.is_none()).map(|it| &it.files);
        everywhere.chain(&self.any_of).any(|files| files.matches(path))
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let origin = |offset: usize| {
            let before = text.get(..offset).unwrap_or_default();
            let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
            Origin::Manifest { path: path.to_owned(), line: before.split('\n').count(), column }
        };
        let at = |value: &Spanned<String>| origin(value.span().start);
        let invalid = |what: &str, origin| Error::new(Code::ConfigInvalid, what).at(&origin);
        let gpu = |text: &Spanned<String>| parse_gpu(text.as_ref()).map_err(|it| it.at(&at(text)));
        let files = |text: &Spanned<String>| match Pattern::new(text.as_ref()) {
            Ok(glob) => Ok(Files { glob, origin: at(text) }),
            Err(cause) => Err(invalid(&format!("`{text}` is not a glob: {}", cause.msg), at(text))
                .help("write it as in `**/libfoo*`")),
        };

        let document: Document = toml::from_str(text).map_err(|cause| {
            invalid(cause.message(), origin(cause.span().map_or(0, |span| span.start))).help(SHAPE)
        })?;
        let mut policy = Policy::default();
        for table in &document.fleet {
            let driver = table.driver.as_ref().map(|text| {
                CudaVersion::parse_driver(text.as_ref()).map_err(|error| error.at(&at(text)))
            });
            let deployment = Deployment::new(gpu(&table.gpu)?, driver.transpose()?);
            policy.cards.push(table.gpu.as_ref().clone());
            if !policy.fleet.contains(&deployment) {
                policy.fleet.push(deployment);
            }
        }
        for table in &document.except {
            let reason = table.reason.as_ref().trim().to_owned();
            if reason.is_empty() {
                let error = invalid("an exception needs a reason", at(&table.reason));
                return Err(error.help("say why these files need not run"));
            }
            let gpus =
                table.gpus.as_ref().map(|gpus| gpus.iter().map(gpu).collect()).transpose()?;
            policy.exceptions.push(Exception { files: files(&table.files)?, reason, gpus });
        }
        policy.any_of = document.any_of.iter().map(|it| files(&it.files)).collect::<Result<_>>()?;
        Ok(policy)
    }
}

impl Files {
    /// The glob may match from the start of any folder or archive in the path.
    pub fn matches(&self, path: &str) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let path = path.replace(std::path::MAIN_SEPARATOR, "/");
        [path.replace('!', "/"), path].iter().any(|path| {
            let mut starts = path.match_indices('/').map(|(at, _)| at + 1).chain([0]);
            starts.any(|start| self.glob.matches_with(&path[start..], options))
        })
    }
}
