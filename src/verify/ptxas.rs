//! Running ptxas on a PTX image, as the driver will have to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::arch::{Arch, Linkage, Resources};
use crate::compile::{Cache, CacheEntry};
use crate::error::{Code, Error, Result};
use crate::hash::{Key, digest};
use crate::read::{Binary, Container};
use crate::sys::{Env, command_line, files};

/// The ptxas options of an image that affect whether it assembles, or how many registers it takes.
/// All other options are dropped, because they come from an untrusted file and could name a path to
/// read or write.
const KEPT_SWITCHES: &str = "c compile-only ewp extensible-whole-program g device-debug \
    dont-merge-basicblocks no-bb-merge return-at-end ret-end override-directive-values O0 O1 O2 O3";
const KEPT_NUMBERS: &str =
    "maxrregcount O opt-level register-usage-level regUsageLevel maxntid minnctapersm";

/// A longer list of kernels might not fit on a command line.
const LONGEST_ENTRY_LIST: usize = 8 << 10;

pub(crate) struct Ptxas<'a> {
    pub env: &'a Env,
    pub program: PathBuf,
    /// A folder for its files.
    pub scratch: &'a Path,
    /// Where to keep the cubins of PTX that passed, with the digest of `program`.
    pub cache: Option<(&'a Cache, u128)>,
}

/// PTX that ptxas refuses.
pub(crate) struct Rejection {
    pub output: String,
    pub command: String,
}

/// The resources of each kernel that ptxas has assembled, by its symbol.
pub(crate) type Assembled = BTreeMap<String, Resources>;

impl Ptxas<'_> {
    /// Assembles the kernels that have these `symbols`, or the whole image if there are none.
    pub fn assemble(
        &self,
        container: &Container<'_>,
        image: usize,
        arch: Arch,
        symbols: &BTreeSet<String>,
    ) -> Result<Result<Assembled, Rejection>> {
        let mut args = vec![format!("-arch=sm_{arch}")];
        args.extend(kept_options(&container.ptxas_options(image).unwrap_or_default()));
        let entries = Vec::from_iter(symbols.iter().map(String::as_str)).join(",");
        if container.linkage == Linkage::Relocatable {
            args.retain(|arg| arg != "-c" && arg != "--compile-only");
            args.push("--compile-only".to_owned());
        } else if (1..LONGEST_ENTRY_LIST).contains(&entries.len()) {
            args.push(format!("--entry={entries}"));
        }
        let text = container.payload(image)?;
        let cached = self.cache.map(|(cache, ptxas)| {
            (
                cache,
                Key::new("cubin of ptx")
                    .text(&args.join(" "))
                    .number(ptxas)
                    .number(digest(&text))
                    .finish(),
            )
        });
        if let Some(cubin) = cached.and_then(|(cache, key)| cache.get(key)?.files.pop()) {
            return resources_in(cubin).map(Ok);
        }
        let ptx = self.scratch.join(format!("{}.ptx", files::random_name()));
        let cubin = ptx.with_extension("cubin");
        files::write(&ptx, &text)?;
        let mut command = self.env.command(&self.program);
        command.args(args).arg(&ptx).arg("-o").arg(&cubin);
        let finished = self.env.processes.run(&mut command);
        let finished = finished.map_err(|cause| Error::io("run", &self.program, &cause))?;
        let (output, command) = (finished.text(), command_line(&command));
        if finished.status.success() {
            let bytes = files::read(&cubin)?;
            let assembled = resources_in(bytes.clone())?;
            if let Some((cache, key)) = cached {
                cache.put(key, &CacheEntry { files: vec![bytes], ..CacheEntry::default() });
            }
            return files::remove(&ptx).and(files::remove(&cubin)).map(|()| Ok(assembled));
        }
        if finished.status.code().is_some()
            && (output.contains("error") || output.contains("fatal"))
        {
            return Ok(Err(Rejection { output, command }));
        }
        Err(Error::new(Code::CompileFailed, format!("ptxas ended with {}", finished.status))
            .output(&output)
            .command(&command)
            .help("check that the machine has not run out of memory"))
    }
}

fn kept_options(options: &str) -> Vec<String> {
    let is_among = |list: &str, option: &str| {
        option.starts_with('-') && list.split(' ').any(|it| it == option.trim_start_matches('-'))
    };
    let is_number = |word: &&str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b',');
    let mut words = options.split([' ', '\t', '=']).filter(|word| !word.is_empty()).peekable();
    let mut kept = Vec::new();
    while let Some(option) = words.next() {
        if is_among(KEPT_SWITCHES, option) {
            kept.push(option.to_owned());
        } else if is_among(KEPT_NUMBERS, option) {
            kept.extend(words.next_if(is_number).map(|number| format!("{option}={number}")));
        }
    }
    kept
}

fn resources_in(cubin: Vec<u8>) -> Result<Assembled> {
    let mut assembled = Assembled::new();
    for container in
        Binary::in_memory("the output of ptxas".into(), vec![(None, cubin)]).containers()?
    {
        let kernels = container.open(0)?.image.kernels.into_iter().flatten();
        assembled.extend(kernels.filter_map(|kernel| Some((kernel.symbol, kernel.resources?))));
    }
    Ok(assembled)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_options_that_shape_the_code_are_passed_on() {
        let options = "-o /etc/x --maxrregcount 32 -O1 -maxrregcount=x --options-file f -ewp c";
        assert_eq!(super::kept_options(options), ["--maxrregcount=32", "-O1", "-ewp"]);
    }
}
