use std::path::Path;
use std::time::Duration;

use super::*;
use crate::error::Origin;
use crate::sys::sandbox::{Sandbox, assert_says};

const STORE: &str = "home/.local/share/fatbin/toolkits";

/// An nvcc that logs its calls, and prints what the wheels of 13.0 print for a dry run.
fn toolkit(sandbox: &Sandbox, folder: &str, release: &str) -> PathBuf {
    for part in ["bin/ptxas", "include/cuda.h", "lib/stubs/libcuda.so", "nvvm/bin/cicc"] {
        sandbox.file(&format!("{folder}/{part}"), "");
    }
    let body = format!(
        r#"echo "{release} $*" >> '{log}'
here=$(dirname "$0")
case "$*" in
--version) echo "Cuda compilation tools, release {release}, V{release}.88" ;;
--help) echo "Allowed values for this option: 'sm_80','sm_90a'." ;;
*) cat >&2 <<END
#$ _HERE_=$here
#$ PATH=$here/../nvvm/bin:$here
#$ INCLUDES="-I$here/..//include" "-I$here/../absent"
#$ LIBRARIES=  "-L$here/../lib/stubs" "-L$here/..//lib64"
END
esac"#,
        log = sandbox.path("calls").display()
    );
    sandbox.script(&format!("{folder}/bin/nvcc"), &body)
}

fn find(env: &Env, requirement: Option<&str>) -> Result<Toolkit> {
    let requirement =
        requirement.map(|text| Origin::BuildScript.of(Requirement::parse(text).unwrap()));
    Toolkit::find(env, requirement.as_ref())
}

fn refusal(env: &Env, requirement: Option<&str>) -> Error {
    let error = find(env, requirement).unwrap_err();
    assert_eq!(error.code(), "toolkit-not-found");
    error
}

fn releases(env: &Env) -> Vec<String> {
    Toolkit::all(env).toolkits.iter().map(|toolkit| toolkit.release().to_string()).collect()
}

#[test]
fn every_place_is_searched_in_the_documented_order() {
    let sandbox = Sandbox::new();
    let folders = [
        "nvcc",
        "cudacxx",
        "cuda-home",
        "cuda-path",
        "cuda-root",
        ".",
        "conda",
        "venv/lib/python3.12/site-packages/nvidia/cu13",
        "home/.local/lib/python3.9/site-packages/nvidia/cu13",
        "extra/nvidia/cu14",
        "dist-packages/nvidia/cu13",
        "usr/local/cuda",
        "opt/cuda",
        "usr/local/cuda-12.10",
        "usr/local/cuda-12.9",
        &format!("{STORE}/13.0/nvidia/cu13"),
    ];
    let expected: Vec<String> = (0..folders.len()).map(|place| format!("12.{place}")).collect();
    for (folder, release) in folders.iter().zip(&expected) {
        toolkit(&sandbox, folder, release);
    }
    sandbox
        .script("bin/python3", &format!("echo; echo {}", sandbox.path("dist-packages").display()));
    let variables = [
        ("NVCC", "nvcc/bin/nvcc"),
        ("CUDACXX", "cudacxx/bin/nvcc"),
        ("CUDA_HOME", "cuda-home"),
        ("CUDA_PATH", "cuda-path"),
        ("CUDA_ROOT", "cuda-root"),
        ("CONDA_PREFIX", "conda"),
        ("VIRTUAL_ENV", "venv"),
        ("PYTHONPATH", "extra"),
    ];
    let env = (variables.into_iter())
        .fold(sandbox.env(), |env, (name, value)| env.with_var(name, sandbox.path(value)));
    assert_eq!(releases(&env), expected);
    assert_eq!(find(&env, None).unwrap().found, Found::Variable("NVCC"));
}

#[test]
fn the_search_stops_at_its_answer_and_watches_nothing_beyond_it() {
    let sandbox = Sandbox::new();
    let nvcc = toolkit(&sandbox, "chosen", "12.4");
    toolkit(&sandbox, ".", "13.0");
    let env = sandbox.env().with_var("CUDA_HOME", sandbox.path("chosen"));
    find(&env, None).unwrap();
    let calls = std::fs::read_to_string(sandbox.path("calls")).unwrap();
    assert_eq!(calls, "12.4 --version\n12.4 --help\n");
    assert_eq!(Vec::from_iter(env.watched_vars()), ["CUDACXX", "CUDA_HOME", "NVCC"]);
    assert_eq!(Vec::from_iter(env.watched_paths()), [nvcc]);
    assert!(env.absent_files().is_empty());

    let env = sandbox.env();
    assert_eq!(find(&env, None).unwrap().found, Found::Path);
    assert!(env.watched_vars().contains("PATH") && !env.watched_vars().contains("CONDA_PREFIX"));
}

#[test]
fn cuda_home_may_be_the_bin_folder_or_a_pip_target() {
    let sandbox = Sandbox::new();
    let nvcc = toolkit(&sandbox, "my wheels/nvidia/cu13", "13.0");
    for folder in ["my wheels", "my wheels/nvidia/cu13/", "my wheels/nvidia/cu13/bin/"] {
        let env = sandbox.env().with_var("CUDA_HOME", sandbox.path(folder));
        assert_eq!(find(&env, None).unwrap().nvcc, nvcc);
    }
}

#[test]
fn a_wrong_variable_is_an_error_even_with_a_toolkit_on_path() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox, ".", "13.0");
    toolkit(&sandbox, "cuda", "12.4");
    let cases = [
        ("NVCC", sandbox.path("absent"), "does not exist"),
        ("NVCC", "sccache nvcc".into(), "FATBIN_LAUNCHER"),
        ("NVCC", sandbox.path("cuda"), "cuda/bin/nvcc`"),
        ("NVCC", sandbox.path("cuda/bin/ptxas"), "Permission denied"),
        ("CUDACXX", sandbox.script("clang++", "echo clang version 17"), "names no CUDA release"),
        ("CUDA_HOME", sandbox.path("cuda/lib"), "holds no nvcc"),
        ("CUDA_PATH", sandbox.path("cuda/bin/nvcc"), "is not a folder"),
        ("CUDA_ROOT", "../absent".into(), "a relative path starts from"),
    ];
    for (name, value, cause) in cases {
        let env = sandbox.env().with_var(name, value);
        assert_says(refusal(&env, None), &[cause, &format!("--> the variable {name}"), "help: "]);
        assert!(Toolkit::all(&env).default_choice().is_none());
    }
}

#[test]
fn a_wrong_variable_after_a_right_one_does_not_matter() {
    let sandbox = Sandbox::new();
    let nvcc = toolkit(&sandbox, ".", "13.0");
    let env = sandbox.env().with_var("NVCC", "nvcc").with_var("CUDA_HOME", "/absent");
    assert_eq!(find(&env, None).unwrap().nvcc, nvcc);
    assert!(env.watched_vars().contains("PATH"));
    assert_eq!(Toolkit::all(&env).default_choice().unwrap().nvcc, nvcc);
}

#[test]
fn a_requirement_chooses_among_toolkits_but_never_overrules_a_variable() {
    let sandbox = Sandbox::new();
    let new = toolkit(&sandbox, ".", "13.0");
    let old = toolkit(&sandbox, "usr/local/cuda-12.4", "12.4");
    assert_eq!(find(&sandbox.env(), Some("12")).unwrap().nvcc, old);
    let error = refusal(&sandbox.env().with_var("NVCC", new), Some("12"));
    assert_says(error, &["nvcc 13.0.88", "from NVCC", &format!("set NVCC to `{}`", old.display())]);
}

#[test]
fn an_unmet_requirement_lists_what_was_found_and_a_release_that_meets_it() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox, ".", "12.4");
    for (requirement, fix) in [
        ("^12.6", "toolkit install 12.9`"),
        (">=12.8", "toolkit install 13.0`"),
        ("11.8", "cuda-toolkit-archive"),
        ("12.4.1", "build number"),
    ] {
        assert_says(
            refusal(&sandbox.env(), Some(requirement)),
            &["found nvcc 12.4.88", "on PATH", fix],
        );
    }
}

#[test]
fn with_no_toolkit_the_error_says_where_we_looked_and_how_to_get_one() {
    let error = refusal(&Sandbox::new().env(), None);
    assert_says(error, &["CUDA_HOME", "PATH", STORE, "run `cargo fatbin toolkit install`"]);
}

#[test]
fn a_broken_nvcc_that_no_variable_names_is_passed_over_and_reported() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/nvcc", "exit 3");
    assert_says(refusal(&sandbox.env(), None), &["no working", "on PATH", "exit status: 3"]);
    let sound = toolkit(&sandbox, "opt/cuda", "12.9");
    assert_eq!(find(&sandbox.env(), None).unwrap().nvcc, sound);
    assert_eq!(Toolkit::all(&sandbox.env()).broken[0].found, Found::Path);
}

#[test]
fn an_nvcc_that_hangs_is_given_up_on() {
    let sandbox = Sandbox::new();
    let (env, nvcc) = (sandbox.env(), sandbox.script("bin/nvcc", "sleep 600"));
    let probe =
        nvcc::NvccProbe { env: &env, nvcc, found: Found::Path, patience: Duration::from_secs(1) };
    assert_says(probe.toolkit().unwrap_err(), &["no answer within 1 s", "nvcc --version"]);
}

#[test]
fn a_release_and_targets_that_we_have_never_heard_of_work_even_if_the_help_is_reworded() {
    let sandbox = Sandbox::new();
    let body = "case $1 in --version) echo 'Cuda compilation tools, release 21.3, V21.3.7' ;;
                --list-gpu-code) echo sm_230; echo sm_191 ;; esac";
    sandbox.script("bin/nvcc", body);
    let toolkit = find(&sandbox.env(), None).unwrap();
    assert_eq!(toolkit.release(), CudaVersion::new(21, 3));
    assert_eq!(Vec::from_iter(toolkit.targets), ["191", "230"].map(Arch::of));
}

#[test]
fn a_symlink_to_nvcc_is_resolved_and_its_toolkit_counted_once() {
    let sandbox = Sandbox::new();
    let real = toolkit(&sandbox, "opt/cuda", "12.4");
    sandbox.link("bin/nvcc", "opt/cuda/bin/nvcc");
    assert_eq!(find(&sandbox.env(), None).unwrap().nvcc, real);
    assert_eq!(releases(&sandbox.env()), ["12.4"]);
}

#[test]
fn a_masquerading_cache_keeps_its_name_and_the_layout_is_that_of_the_nvcc_behind_it() {
    let sandbox = Sandbox::new();
    let real = toolkit(&sandbox, "hidden", "12.4");
    let body = format!(r#"exec "{}/$(basename "$0")" "$@""#, sandbox.path("hidden/bin").display());
    sandbox.script("ccache", &body);
    let link = sandbox.link("bin/nvcc", "ccache");
    let env = sandbox.env();
    let toolkit = find(&env, None).unwrap();
    assert_eq!(toolkit.nvcc, link);
    assert_eq!(
        toolkit.layout(&env, &HostCompiler::default(), &[]).unwrap().ptxas,
        sandbox.path("hidden/bin/ptxas")
    );
    assert!(env.watched_paths().contains(&real));
}

#[test]
fn each_place_before_the_answer_is_watched_for_a_new_toolkit_and_none_after_it() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox, "usr/local/cuda", "12.4");
    sandbox.file("conda/lib/python3.12/site-packages/keep", "");
    let env = sandbox.env().with_var("CONDA_PREFIX", sandbox.path("conda"));
    find(&env, None).unwrap();
    let earlier =
        ["bin/nvcc", "conda/bin/nvcc", "conda/lib/python3.12/site-packages/nvidia/cu13/bin/nvcc"];
    assert_eq!(Vec::from_iter(env.absent_files()), earlier.map(|path| sandbox.path(path)));

    refusal(&env, Some("13"));
    assert!(env.absent_files().contains(&sandbox.path(&format!("{STORE}/ranking"))));
}

#[test]
fn every_link_that_stands_for_the_toolkit_is_watched_and_no_wider_one() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox, "disk/cuda-12.4", "12.4");
    let wider = sandbox.link("usr/local", "disk");
    let alternative = sandbox.link("etc/alternatives/cuda", "usr/local/cuda-12.4");
    let default = sandbox.link("usr/local/cuda", "etc/alternatives/cuda");
    let env = sandbox.env();
    find(&env, None).unwrap();
    let watched = env.watched_paths();
    assert!(watched.contains(&default) && watched.contains(&alternative), "{watched:?}");
    assert!(!watched.contains(&wider) && watched.iter().all(|path| path.exists()), "{watched:?}");
}

#[test]
fn installed_toolkits_follow_their_ranking_which_is_watched() {
    let sandbox = Sandbox::new();
    for release in ["12.4", "12.9", "13.0"] {
        toolkit(&sandbox, &format!("{STORE}/{release}"), release);
    }
    toolkit(&sandbox, &format!("{STORE}/.staging-13.5-1"), "13.5");
    let ranking = sandbox.file(&format!("{STORE}/ranking"), "13.2\n12.4\n");
    let env = sandbox.env().with_var("XDG_DATA_HOME", "relative/so/ignored");
    assert_eq!(releases(&env), ["12.4", "13.0", "12.9"]);
    assert!(env.watched_paths().contains(&ranking));
}

#[test]
fn a_layout_has_only_real_folders_and_no_stubs() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox, "opt/cuda", "13.0");
    let env = sandbox.env();
    let layout = find(&env, None).unwrap().layout(&env, &HostCompiler::default(), &[]).unwrap();
    let text = |path: &Path| path.as_os_str().to_owned();
    assert_eq!(layout.include_dirs, [sandbox.path("opt/cuda/include")]);
    assert_eq!(layout.library_dirs, [sandbox.path("opt/cuda/lib")]);
    assert_eq!(text(&layout.ptxas), text(&sandbox.path("opt/cuda/bin/ptxas")));

    std::fs::remove_file(layout.ptxas).unwrap();
    assert_says(
        find(&env, None).unwrap().layout(&env, &HostCompiler::default(), &[]).unwrap_err(),
        &["has no ptxas"],
    );
}

#[test]
fn a_failed_dry_run_is_blamed_on_its_cause() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox, ".", "13.0");
    let env = sandbox.env().with_var("NVCC_APPEND_FLAGS", "-x");
    let sound = find(&env, None).unwrap();
    for (complaint, code) in [
        ("Failed to preprocess host compiler properties.", "host-compiler"),
        ("Host compiler targets unsupported OS.", "host-compiler"),
        ("Cannot find compiler 'cl.exe' in PATH", "host-compiler"),
        ("Could not open output file '/absent/tmpxft_1'", "io-failed"),
        ("Unknown option '-x'", "compile-failed"),
    ] {
        let nvcc = sandbox.script("failing", &format!("echo \"nvcc fatal : {complaint}\"; exit 1"));
        let args = ["-ccbin".into(), "g++-99".into()];
        let error = Toolkit { nvcc, ..sound.clone() }
            .layout(&env, &HostCompiler::default(), &args)
            .unwrap_err();
        assert_eq!(error.code(), code);
        assert_says(error, &[complaint, "-ccbin g++-99", "NVCC_APPEND_FLAGS"]);
    }
}

#[test]
fn the_advice_installs_the_command_from_the_source_of_this_library() {
    let error = refusal(&Sandbox::new().env(), None);
    assert_says(error, &["`cargo install --path ", env!("CARGO_MANIFEST_DIR"), " --features cli"]);
}
