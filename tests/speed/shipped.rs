//! What `prebuild` ships names no folder of the author's machine.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use crate::lab::{Lab, files_in};

const SOURCE: &str = r#"#include <cassert>
#include <cuda/std/optional>
#include <from_git.h>
#include "own.h"
namespace { __device__ int hidden(int x) { assert(x); return __shfl_xor_sync(~0u, x, 1); } }
__global__ void k(int *x) { *x = from_git(*x) + own(*x) + hidden(*x); }
"#;

/// Prebuilds in a new folder, with a toolkit, a git cache and file times of its own.
fn prebuilt(flag: &str, user: u64) -> Vec<u8> {
    let rev = "a".repeat(40);
    let lab = Lab::with_table(&format!(
        "archs = ['80']\nflags = ['{flag}']\ninclude = [{{ git = 'absent', rev = '{rev}' }}]\n\
         modules.ops = {{ sources = ['cuda/k.cu'], prebuilt = 'prebuilt' }}"
    ));
    let home = lab.project.dir.with_file_name("home");
    let headers = [
        (format!("../home/fatbin/git/{rev}/from_git.h"), "from_git"),
        ("cuda/own.h".to_owned(), "own"),
    ];
    lab.write("cuda/k.cu", SOURCE);
    for (path, name) in headers {
        lab.write(&path, &format!("__device__ int {name}(int x) {{ assert(x); return x + 1; }}"));
        let header = File::open(lab.project.dir.join(path)).unwrap();
        header.set_modified(UNIX_EPOCH + Duration::from_secs(1000 + user)).unwrap();
    }
    let lab = lab.var("XDG_CACHE_HOME", &home).var("FATBIN_PLAIN", user.to_string());
    lab.project.cli("prebuild").succeeds();
    let mut files = files_in(&lab.project.dir.join("prebuilt")).into_iter();
    let is_fatbin = |path: &Path| path.extension().is_some_and(|extension| extension == "fatbin");
    files.find(|(path, _)| is_fatbin(path)).unwrap().1
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_prebuilt_bytes_are_the_same_for_another_user_checkout_and_toolkit_folder() {
    for flag in ["-O3", "-lineinfo", "-G"] {
        assert!(prebuilt(flag, 0) == prebuilt(flag, 1), "{flag}");
    }
}
