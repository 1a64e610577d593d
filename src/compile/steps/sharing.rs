//! Running cicc once for archs that have the same preprocessed input.
//!
//! cicc then writes the same PTX for each, apart from its `.target`. That holds only within the groups
//! below, and the equivalence tests check it on each toolkit.

use memchr::memmem;

use super::graph::{Step, Tool};
use crate::arch::CudaVersion;
use crate::hash::digest;

const GROUPS: [&[&str]; 2] = [&["80", "86", "89"], &["100", "120"]];
/// A later cicc may tell these archs apart.
const LAST_TESTED: CudaVersion = CudaVersion::new(13, 5);

/// Whether two steps run cicc for archs of one group. With `-g`, its output names its own files.
pub(super) fn may_share(one: &Step, other: &Step, release: CudaVersion) -> bool {
    let is_in = |group: &[&str], step: &Step| {
        step.tool == Tool::Cicc
            && step.arch.as_deref().is_some_and(|arch| group.contains(&arch))
            && !step.has_arg("-g")
    };
    release <= LAST_TESTED && GROUPS.iter().any(|group| is_in(group, one) && is_in(group, other))
}

/// Equal for inputs that give the same PTX. `None` for one that asks cicc itself for the arch.
pub(super) fn input_id(preprocessed: &[u8]) -> Option<u128> {
    memmem::find(preprocessed, b"__nvvm_reflect").is_none().then(|| digest(preprocessed))
}

/// PTX for the arch `from`, as cicc writes it for `to`.
pub(super) fn retargeted(ptx: &[u8], from: &str, to: &str) -> Option<Vec<u8>> {
    let target = format!("\n.target sm_{from}");
    let at = memmem::find(ptx, target.as_bytes())?;
    Some([&ptx[..at], format!("\n.target sm_{to}").as_bytes(), &ptx[at + target.len()..]].concat())
}
