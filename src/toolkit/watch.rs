//! What Cargo must watch to notice that a toolkit has changed.

use std::fs;
use std::path::Path;

use crate::sys::{Env, real_path};

/// More links in a row than this are a loop.
const LONGEST_CHAIN: usize = 16;

/// Watches the nvcc at `path`, and the links to its toolkit that lead there.
///
/// Cargo compares times of modification, and for a file it looks through links, so it misses a
/// switch to an older toolkit. Only for a folder does it count the link's own time, and it then
/// walks the whole folder on every build. So a link is watched only if it stands for a toolkit and
/// nothing else, as /usr/local/cuda does and a linked /home or conda environment does not.
pub(super) fn nvcc(env: &Env, path: &Path) {
    let Some(real) = real_path(path) else { return };
    env.watch(path);
    env.watch(&real);
    let Some(root) = real.ancestors().nth(2) else { return };
    if root.join("nvvm").is_dir() && !root.join("conda-meta").exists() {
        links_to(env, root, path, LONGEST_CHAIN);
    }
}

/// `update-alternatives` repoints a link in the middle of a chain, so each one counts.
fn links_to(env: &Env, root: &Path, path: &Path, hops_left: usize) {
    let Some(hops_left) = hops_left.checked_sub(1) else { return };
    for link in path.ancestors() {
        let (Ok(target), Some(parent)) = (fs::read_link(link), link.parent()) else { continue };
        if real_path(link).is_some_and(|real| real.starts_with(root)) {
            env.watch(link);
            links_to(env, root, &parent.join(target), hops_left);
        }
    }
}
