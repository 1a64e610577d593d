//! What an nvcc call needs in order to work under sccache, which runs and caches nvcc's steps itself.
//!
//! This works around bugs in sccache 0.11 and 0.19. Every launcher gets the same arguments, because
//! a launcher may be a script that calls sccache.

use std::collections::BTreeSet;

use super::job::{Job, OutputKind};
use crate::error::Result;
use crate::hash::fingerprint;
use crate::read::Binary;

/// The arguments that a call gets only if it has a launcher.
pub(super) fn args(job: &Job) -> Vec<String> {
    // cudafe++'s output includes a stub file whose name depends on the archs and on `--keep`, and
    // sccache leaves that name out of its cache key. Nothing reads this macro: it only changes the
    // key. The macro also reaches cicc, so sccache cannot assemble one fatbin from the cached archs
    // of builds that had different module ids.
    let archs = fingerprint(job.targets.gencode_flags().join(" ").as_bytes()) as u64;
    let mut args = vec![format!("-Xcudafe=-DFATBIN_ARCHS_{archs:016x}")];
    // With `-fatbin`, one cicc run writes the module id and the others read it. sccache starts them in
    // any order, and fails if the file is not there yet. So each run makes the id for itself.
    if makes_an_id_for_each_arch(job) {
        args.push("-Xcicc=--gen_module_id_file".to_owned());
    }
    args
}

fn makes_an_id_for_each_arch(job: &Job) -> bool {
    job.output_kind == OutputKind::Fatbin && job.targets.archs().count() > 1
}

/// Whether the output's archs have different module ids, and so different names for the same
/// private symbol. [`args`] has each cicc run make its own id. cicc derives the id from the
/// source's first external definition, which can depend on the arch, or else from its process id.
pub(super) fn has_mixed_ids(job: &Job) -> Result<bool> {
    if !makes_an_id_for_each_arch(job) {
        return Ok(false);
    }
    let (output, mut ids) = (Binary::open(&job.output)?, BTreeSet::new());
    // Damage to the output is reported when the output is verified.
    for container in output.containers().unwrap_or_default() {
        for index in 0..container.images().len() {
            let payload = container.payload(index).unwrap_or_default();
            ids.extend(module_ids(&String::from_utf8_lossy(&payload)).map(str::to_owned));
        }
    }
    Ok(ids.len() > 1)
}

/// The module ids in the mangled names of private namespaces, as in `34_GLOBAL__N__269960db_7_anon_cu_all`.
fn module_ids(text: &str) -> impl Iterator<Item = &str> {
    let marks = ["_GLOBAL__N_", "_INTERNAL"].into_iter().flat_map(|mark| text.match_indices(mark));
    marks.filter_map(|(start, mark)| {
        let id = &text[start + mark.len()..];
        let (hash, rest) = id.strip_prefix('_')?.split_at_checked(8)?;
        u32::from_str_radix(hash, 16).ok()?;
        let (file_len, rest) = rest.strip_prefix('_')?.split_once('_')?;
        let tail = rest.get(file_len.parse().ok()?..)?;
        let head_len = id.len() - tail.len();
        // A mangled name starts with its length, which gives the end of the id. The preceding name
        // may end in a digit, so only the last two digits of the length are certain. Two are
        // enough, because the part of the id after the file name is short.
        let digits: usize = text.get(start.checked_sub(2)?..start)?.parse().ok()?;
        id.get(..head_len + (digits + 100 - (mark.len() + head_len) % 100) % 100)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_module_id_ends_where_its_namespace_does() {
        let long = format!("_269960db_93_{}_cu_all", "k".repeat(90));
        for (text, ids) in [
            ("_ZN34_GLOBAL__N__269960db_7_anon_cu_all1aEPi", &["_269960db_7_anon_cu_all"][..]),
            (
                "_ZN45_GLOBAL__N__f1ec6d26_7_none_cu_6d23f130_105241aEPi",
                &["_f1ec6d26_7_none_cu_6d23f130_10524"],
            ),
            (
                "_ZN28_INTERNAL_de83748f_4_j_cu_e130_GLOBAL__N__de83748f_4_j_cu_e12avE",
                &["_de83748f_4_j_cu_e1"; 2],
            ),
            (&format!("_ZN121_GLOBAL__N_{long}1aEPi"), &[&*long]),
            ("_ZN12_GLOBAL__N_14fillEv MY_INTERNAL_NAME _ZN34_GLOBAL__N__269960db_7_an", &[]),
        ] {
            assert_eq!(Vec::from_iter(super::module_ids(text)), ids, "{text}");
        }
    }
}
