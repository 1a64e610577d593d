//! Running ptxas on a PTX image, as the driver will have to.

use std::path::{Path, PathBuf};

use crate::arch::{Arch, Linkage};
use crate::compile::{Cache, CacheEntry};
use crate::error::{Code, Error, Result};
use crate::hash::{Key, digest};
use crate::read::Container;
use crate::sys::{Env, command_line, files};

/// The options of an image that decide whether it assembles. Others are dropped: they come from the
/// file, and could name a path to read or write.
const KEPT_OPTIONS: [&str; 4] = ["--compile-only", "-c", "--extensible-whole-program", "-ewp"];

pub(crate) struct Ptxas<'a> {
    pub env: &'a Env,
    pub program: PathBuf,
    /// A folder for its files.
    pub scratch: &'a Path,
    /// Where to remember PTX that passed, with the digest of `program`.
    pub cache: Option<(&'a Cache, u128)>,
}

/// PTX that ptxas refuses.
pub(crate) struct Rejection {
    pub output: String,
    pub command: String,
}

impl Ptxas<'_> {
    pub fn assemble(
        &self,
        container: &Container<'_>,
        image: usize,
        arch: Arch,
    ) -> Result<Option<Rejection>> {
        let mut args = vec![format!("-arch=sm_{arch}")];
        if container.linkage == Linkage::Relocatable {
            args.push("--compile-only".to_owned());
        } else {
            let options = container.ptxas_options(image).unwrap_or_default();
            args.extend(
                options
                    .split_whitespace()
                    .filter(|it| KEPT_OPTIONS.contains(it))
                    .map(str::to_owned),
            );
        }
        let text = container.payload(image)?;
        let cached = self.cache.map(|(cache, ptxas)| {
            (
                cache,
                Key::new("assembled")
                    .text(&args.join(" "))
                    .number(ptxas)
                    .number(digest(&text))
                    .finish(),
            )
        });
        if cached.is_some_and(|(cache, key)| cache.get(key).is_some()) {
            return Ok(None);
        }
        let ptx = self.scratch.join(format!("{}.ptx", files::random_name()));
        let cubin = ptx.with_extension("cubin");
        files::write(&ptx, &text)?;
        let mut command = self.env.command(&self.program);
        command.args(args).arg(&ptx).arg("-o").arg(&cubin);
        let finished = self.env.run_guarded(&mut command);
        let finished = finished.map_err(|cause| Error::io("run", &self.program, &cause))?;
        let (output, command) = (finished.text(), command_line(&command));
        if finished.status.success() {
            if let Some((cache, key)) = cached {
                cache.put(key, &CacheEntry::default());
            }
            return files::remove(&ptx).and(files::remove(&cubin)).map(|()| None);
        }
        if finished.status.code().is_some()
            && (output.contains("error") || output.contains("fatal"))
        {
            return Ok(Some(Rejection { output, command }));
        }
        Err(Error::new(Code::CompileFailed, format!("ptxas ended with {}", finished.status))
            .output(&output)
            .command(&command)
            .help("check that there is memory to spare"))
    }
}
