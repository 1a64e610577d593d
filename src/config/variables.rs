//! The variables that replace a package's keys.

use std::path::Path;

use super::document::invalid;
use super::workspace::Workspace;
use super::{Config, Invocation, is_dev_build, parse_archs};
use crate::error::{Origin, Result, Sourced};
use crate::record::Cudart;
use crate::sys::Env;

pub(crate) const CUDART_VARIABLE: &str = "FATBIN_CUDART";
const NATIVE_VARIABLE: &str = "FATBIN_NATIVE";

impl Config {
    pub(super) fn read_variables(
        &mut self,
        env: &Env,
        manifest: &Path,
        cargo: Option<&Invocation>,
    ) -> Result<()> {
        // A package with `none` gets its runtime by other means, and must not be given a second one.
        if let Some(cudart) = cudart(env)?
            && self.cudart != Cudart::None
        {
            self.cudart = cudart;
        }
        if let Some(is_on) = env.switch(NATIVE_VARIABLE)? {
            self.request.prefer_native = is_on.then(|| Origin::Variable(NATIVE_VARIABLE.into()));
            self.is_native_for_dev_only = false;
        } else if self.is_native_for_dev_only && !is_dev_build(env) {
            self.request.prefer_native = None;
        }
        for name in [&["FATBIN_ARCHS".to_owned()], &self.archs_env[..]].concat() {
            if let Some(list) = env.text(&name)? {
                return self.read_list(env, &name, &list, manifest, cargo);
            }
        }
        Ok(())
    }

    /// Replaces `archs` with the list from the variable `name`. That drops `gpus` and `min-driver`,
    /// unless the package's own workspace sets the variable in its `[env]`.
    fn read_list(
        &mut self,
        env: &Env,
        name: &str,
        list: &Sourced<&str>,
        manifest: &Path,
        cargo: Option<&Invocation>,
    ) -> Result<()> {
        let (archs, request) = (parse_archs(list)?, &mut self.request);
        let mut keys = Vec::new();
        keys.extend(request.gpus.first().map(|_| "gpus".to_owned()));
        keys.extend(request.min_driver.as_ref().map(|_| "min-driver".to_owned()));
        // Only a local package with keys to drop, or with no units, depends on where the variable
        // was set. For any other package, Cargo's configuration files are neither read nor watched.
        if (!keys.is_empty() || self.units.is_empty()) && !request.is_downloaded {
            let workspace = Workspace::of(env, manifest, cargo)?;
            if workspace.is_built_by(env, cargo) {
                let mut settings = workspace.settings(env, name).into_iter();
                if let Some((file, _)) = settings.find(|(_, value)| value == list.value) {
                    request.replace_archs(archs);
                    request.list_file = Some(file);
                    return Ok(());
                }
                request.dropped_keys = keys;
                if cargo.is_some() {
                    workspace.watch_absent_files(env);
                }
            }
        }
        request.override_archs(archs);
        Ok(())
    }
}

fn cudart(env: &Env) -> Result<Option<Cudart>> {
    let Some(Sourced { value, origin }) = env.text(CUDART_VARIABLE)? else { return Ok(None) };
    match value.to_ascii_lowercase().as_str() {
        "static" => Ok(Some(Cudart::Static)),
        "shared" => Ok(Some(Cudart::Shared)),
        _ => Err(invalid(format!("{CUDART_VARIABLE} cannot be `{value}`"), &origin)
            .help("set it to `static` or `shared`, or unset it")),
    }
}
