use std::fs;

use super::*;
use crate::plan::{ArchLimit, PtxPolicy};

const HEADER: &str = "[package]\nname = \"app\"\n[package.metadata.cuda]\n";

struct Tree(tempfile::TempDir);

impl Tree {
    fn new(files: &[(&str, &str)]) -> Self {
        let tree = Tree(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = tree.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        tree
    }

    fn load(&self, env: &Env, manifest: &str) -> Result<Config> {
        Config::load(env, &self.0.path().join(manifest))?.finish()
    }
}

fn load_with(env: &Env, table: &str) -> Result<Config> {
    Tree::new(&[("Cargo.toml", &format!("{HEADER}{table}"))]).load(env, "Cargo.toml")
}

fn load(table: &str) -> Result<Config> {
    load_with(&Env::default(), table)
}

fn archs(config: &Config) -> String {
    let names: Vec<_> =
        crate::plan::named_archs(&config.request.archs).map(|(arch, _)| arch.to_string()).collect();
    names.join(" ")
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(
        parts.iter().all(|part| text.contains(part)) && text.contains("help: "),
        "wanted {parts:?} in:\n{text}"
    );
}

#[test]
fn archs_may_be_numbers_strings_or_one_string() {
    for list in ["[80, 9.0, \"12.0\"]", "\"80;90;120\"", "[\"8.0, sm_90\", 120]"] {
        assert_eq!(archs(&load(&format!("archs = {list}")).unwrap()), "80 90 120");
    }
}

#[test]
fn a_manifest_means_the_same_however_it_was_saved() {
    let saved = [
        "\u{feff}[package]\r\nname = \"a\"\r\n[package.metadata.cuda]\r\narchs = [\r\n\t'80', # A100\r\n]\r\n",
        "[package]\nmetadata.cuda.archs = [\"80\"]",
        "[package.metadata]\ncuda = { archs = [\"80\"] }",
        "[ package . \"metadata\" . 'cuda' ]\n\"archs\" = \"\"\"\n80\n\"\"\"",
    ];
    for text in saved {
        let config =
            Tree::new(&[("Cargo.toml", text)]).load(&Env::default(), "Cargo.toml").unwrap();
        assert_eq!(archs(&config), "80", "{text}");
    }
}

#[test]
fn errors_point_at_the_line_and_say_what_was_meant() {
    let cases: &[(&str, &[&str])] = &[
        ("archs = [\"80\", \"8\"]", &["error[arch-invalid]", "Cargo.toml:4:16", "`80`"]),
        ("arch = [\"80\"]", &["error[config-invalid]", "Cargo.toml:4:1", "did you mean `archs`"]),
        ("architectures = 80", &["did you mean `archs`"]),
        ("archs = []", &["error[config-invalid]", "Cargo.toml:4:9"]),
        ("archs = [\"80\", \"\"]", &["names no architecture"]),
        ("archs = [[80]]", &["not a list"]),
        ("archs = [80", &["not valid TOML", "Cargo.toml:4:"]),
        ("gpus = [\"T4\"]", &["has no `archs`", "Cargo.toml:3:"]),
        ("archs = 80\nmin_driver = 12.4", &["Cargo.toml:5:1", "did you mean `min-driver`"]),
        ("archs = 80\nmin-driver = \"540.4\"", &["Cargo.toml:5:14", "driver's own number"]),
        ("archs = 80\nptx = true", &["\"highest\""]),
        ("archs = 80\nptx = \"hihgest\"", &["\"highest\""]),
        ("archs = 80\nptx = [\"native\"]", &["cannot be used in `ptx`"]),
        ("archs = 80\nlocal-gpu = false", &["\"ignore\""]),
        ("archs = 80\ngpus = [\"H1000\"]", &["did you mean `H100`"]),
        ("archs = 80\nsources = [\"a.cu\"]", &["libs.NAME"]),
        ("archs = 80\nlibs.sources = [\"a.cu\"]", &["libs.NAME"]),
        ("archs = 80\nlibs.k.gpus = [\"T4\"]", &["move it up"]),
        ("archs = 80\nlibs.k.source = \"a.cu\"", &["did you mean `sources`"]),
        ("archs = 80\nlibs.k = { only = \"90a\", min-arch = 80 }", &["together"]),
        ("archs = 80\nmodules.k.rdc = true", &["for libraries"]),
        ("archs = 80\nlibs.\"../k\" = {}", &["one word"]),
        ("archs = 80\nlibs.k.flags = ['-ccbin=g++']", &["package's `flags`"]),
        ("archs = 80\nflags = ['--options-file', 'more.txt']", &["checked and watched"]),
        ("archs = 80\nlibs.cuda = {}", &["hide the system's library"]),
        ("archs = 80\nlibs.a-b = {}\nmodules.a_b = {}", &["the library `a-b` already"]),
        ("archs = 80\ninclude = \"nowhere\"", &["`nowhere` does not exist"]),
        ("archs = 80\ndefines = { FAST = false }", &["`FAST = 0`"]),
        ("archs = 80\ndefines = [\"-DFAST\"]", &["without `-D`"]),
        (
            "archs = 80\n[package.metadata.CUDA.libs.k]",
            &["Cargo.toml:5:", "`[package.metadata.cuda]`?"],
        ),
    ];
    for (table, parts) in cases {
        assert_refused(load(table), parts);
    }
}

#[test]
fn a_misnamed_table_is_pointed_out() {
    for table in
        ["package.metadata.CUDA", "package.metadata.fatbin", "package.cuda", "metadata.cuda"]
    {
        let tree = Tree::new(&[("Cargo.toml", &format!("[package]\n[{table}]\narchs = 80"))]);
        assert_refused(
            tree.load(&Env::default(), "Cargo.toml"),
            &[table, "Cargo.toml:2:", "did you mean"],
        );
    }
}

#[test]
fn flags_cannot_choose_archs_or_reach_a_shell() {
    let with = |flags: &str| load(&format!("archs = 80\nflags = [{flags}]"));
    for flags in [
        "'-arch=sm_86'",
        "'-arch', 'sm_86'",
        "'-gencode arch=compute_80,code=sm_80'",
        "'--gpu-code=sm_80'",
    ] {
        assert_refused(with(flags), &["list the architecture in `archs`"]);
    }
    let expanded =
        if cfg!(windows) { ["'-I%HOME%'", "'-DX=%CD%'"] } else { ["'-I$HOME'", "'-DX=`id`'"] };
    for flags in expanded.into_iter().chain([
        "'-Xcompiler', '-g;id'",
        "'-Xptxas=-v|id'",
        "\"-g\\ncargo::x\"",
    ]) {
        assert_refused(with(flags), &["hand to a shell"]);
    }
    assert_refused(with("'-O3 -g'"), &["[\"-O3\", \"-g\"]"]);
    assert_refused(with("'-std=c++17 -O3'"), &["not one argument"]);
    assert_refused(with("'-rdc=true'"), &["`rdc = true`"]);
    with("'-Xcompiler', '-c', '-DLESS=a<b', '-Ia b', '-Xptxas=-v -O2', '--compiler-options=-Wall -g'").unwrap();
}

#[test]
fn the_end_users_list_drops_the_authors_shipping_targets() {
    let table = "archs = 80\ngpus = 'T4, RTX 4090'\nmin-driver = 12.4\nptx = [75]";
    let authors = load(table).unwrap().request;
    assert_eq!(
        authors.gpus.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["T4 (7.5)", "RTX 4090 (8.9)"]
    );

    let config = load_with(&Env::default().with_var("FATBIN_ARCHS", "90a"), table).unwrap();
    assert_eq!(archs(&config), "90a");
    assert!(config.request.gpus.is_empty() && config.request.min_driver.is_none());
    assert_eq!(config.request.ptx, PtxPolicy::Auto);

    assert_eq!(
        archs(&load_with(&Env::default().with_var("FATBIN_ARCHS", ""), table).unwrap()),
        "80"
    );
    assert_refused(
        load_with(&Env::default().with_var("FATBIN_ARCHS", "9"), table),
        &["the variable FATBIN_ARCHS"],
    );
}

const PROMISES: &str = "archs = 75\ngpus = 'T4'\nmin-driver = 12.4\n";
const LIST: &str = "[env]\nFATBIN_ARCHS = '80'";

impl Tree {
    /// A workspace in `ws` with its member `app`, and packages around it that are not members.
    fn workspace(configs: &[(&str, &str)]) -> Self {
        let package = format!("{HEADER}{PROMISES}");
        let files = [
            ("ws/Cargo.toml", "[workspace]\nmembers = ['app']\nexclude = ['other']"),
            ("ws/app/Cargo.toml", &package),
            ("ws/other/Cargo.toml", &package),
            ("ws/vendor/dep/Cargo.toml", &package),
            ("ws/vendor/dep/.cargo-checksum.json", ""),
            ("ws/vendor/dep/src/lib.rs", ""),
            ("beside/Cargo.toml", &package),
        ];
        Tree::new(&[&files, configs].concat())
    }

    /// The package as its script sees it, when `command` runs in `ws`.
    fn built(&self, env: &Env, command: &str, package: &str) -> Config {
        let root = crate::sys::real_path(self.0.path()).unwrap();
        let words = Vec::from_iter(command.split(' ').map(str::to_owned));
        let (cargo, given) = (Invocation::parse(&words, &root.join("ws")), Given::default());
        Config::load_with(env, &root.join(package).join("Cargo.toml"), &given, cargo.as_ref())
            .unwrap()
    }
}

/// Whether the keys still hold, and whether the record will say that they were dropped.
fn promises(Config { request, .. }: Config) -> (bool, bool) {
    assert_eq!(request.gpus.is_empty(), request.min_driver.is_none());
    (request.min_driver.is_some(), request.dropped_keys == ["gpus", "min-driver"])
}

#[test]
fn the_workspaces_own_list_keeps_its_members_keys_and_any_other_drops_them() {
    let cases = [
        ("ws/.cargo/config.toml", LIST, true),
        ("ws/.cargo/config", LIST, true),
        (".cargo/config.toml", LIST, true),
        ("ws/app/.cargo/config.toml", LIST, true),
        ("ws/.cargo/config.toml", "env.FATBIN_ARCHS = { value = '80' }", true),
        ("ws/.cargo/config.toml", "[env.FATBIN_ARCHS]\nvalue = ' 80'\nforce = true", true),
        ("ws/.cargo/config.toml", "include = ['config.toml', { path = 'gpus.toml' }]", true),
        ("ws/.cargo/config.toml", "env.FATBIN_ARCHS = '90'", false),
        ("beside/.cargo/config.toml", LIST, false),
    ];
    for (path, text, holds) in cases {
        let tree = Tree::workspace(&[(path, text), ("ws/.cargo/gpus.toml", LIST)]);
        for command in ["cargo build", "cargo my-alias", "bazel build"] {
            let config =
                tree.built(&Env::default().with_var("FATBIN_ARCHS", "80"), command, "ws/app");
            assert_eq!(archs(&config), "80");
            assert_eq!(promises(config), (holds, !holds), "{command}, {path}: {text}");
        }
    }
}

#[test]
fn cargos_home_is_the_users_unless_it_is_inside_the_workspace() {
    for (variable, home, config, holds) in [
        ("CARGO_HOME", ".cargo", ".cargo/config.toml", false),
        (if cfg!(windows) { "USERPROFILE" } else { "HOME" }, "", ".cargo/config.toml", false),
        ("CARGO_HOME", "ws/.cargo", "ws/.cargo/config.toml", true),
    ] {
        let tree = Tree::workspace(&[(config, LIST)]);
        let env = Env::default().with_var("FATBIN_ARCHS", "80");
        let env = env.with_var(variable, tree.0.path().join(home));
        assert_eq!(promises(tree.built(&env, "cargo build", "ws/app")), (holds, !holds), "{home}");
    }
}

#[test]
fn only_members_of_the_workspace_that_cargo_builds_keep_their_keys() {
    let tree = Tree::workspace(&[(".cargo/config.toml", LIST)]);
    let env = Env::default().with_var("FATBIN_ARCHS", "80");
    let cases = [
        ("cargo build", "beside", false),
        ("cargo build", "ws/other", false),
        ("cargo build", "ws/vendor/dep", false),
        ("cargo --color never test --manifest-path ../beside/Cargo.toml", "beside", true),
        ("cargo check --manifest-path=../beside/Cargo.toml", "ws/app", false),
        ("cargo install --path ../beside", "beside", true),
        ("cargo my-alias", "beside", true),
    ];
    for (command, package, holds) in cases {
        assert_eq!(
            promises(tree.built(&env, command, package)),
            (holds, false),
            "{command}: {package}"
        );
    }
}

#[test]
fn only_a_download_that_cannot_be_a_plain_dependency_is_being_installed() {
    let (tree, env) = (Tree::workspace(&[]), Env::default());
    let is_installed = |command, package| tree.built(&env, command, package).is_being_installed;
    assert!(is_installed("/bin/cargo -Z x --config a=1 install app --locked", "ws/vendor/dep"));
    for command in ["cargo build --bin install", "cargo install --path=app", "make install"] {
        assert!(!is_installed(command, "ws/vendor/dep"), "{command}");
    }
    assert!(!is_installed("cargo install app", "beside"));
    fs::remove_file(tree.0.path().join("ws/vendor/dep/src/lib.rs")).unwrap();
    assert!(is_installed("make", "ws/vendor/dep"));
    let own_list = Env::default().with_var("FATBIN_ARCHS", "80");
    assert!(!tree.built(&own_list, "cargo install app", "ws/vendor/dep").is_being_installed);
}

#[test]
fn the_cudart_variable_replaces_static_and_shared_but_not_none() {
    let with = |value, key| {
        let env = Env::default().with_var("FATBIN_CUDART", value);
        load_with(&env, &format!("archs = 80\ncudart = '{key}'")).map(|config| config.cudart)
    };
    assert_eq!(with("static", "shared").unwrap(), Cudart::Static);
    assert_eq!(with("Shared", "static").unwrap(), Cudart::Shared);
    assert_eq!(with("", "shared").unwrap(), Cudart::Shared);
    assert_eq!(with("static", "none").unwrap(), Cudart::None);
    for wrong in ["none", "dynamic"] {
        assert_refused(with(wrong, "static"), &["FATBIN_CUDART cannot be", "`static` or `shared`"]);
    }
}

#[test]
fn other_tools_lists_are_read_only_when_named() {
    let env =
        Env::default().with_var("CUDAARCHS", "75").with_var("TORCH_CUDA_ARCH_LIST", "8.6;9.0+PTX");
    assert_eq!(archs(&load_with(&env, "archs = 80").unwrap()), "80");
    let named = "archs = 80\narchs-env = ['CUDA_COMPUTE_CAP', 'TORCH_CUDA_ARCH_LIST', 'CUDAARCHS']";
    assert_eq!(archs(&load_with(&env, named).unwrap()), "86 90");
    assert!(env.watched_vars().contains("CUDA_COMPUTE_CAP"));
    assert_eq!(archs(&load_with(&env.with_var("FATBIN_ARCHS", "120"), named).unwrap()), "120");
}

#[test]
fn a_floor_may_be_a_capability_a_card_or_a_generation() {
    for floor in ["80", "8.0", "'sm_80'", "'A100'", "'ampere'"] {
        let config = load(&format!("archs = 80\nlibs.k.min-arch = {floor}")).unwrap();
        assert!(
            matches!(&config.units[0].request.limit, ArchLimit::MinArch(floor) if floor.value.number() == 80)
        );
    }
}

#[test]
fn a_member_overrides_the_workspaces_values_and_adds_to_its_flags() {
    let root = "[workspace]\n[workspace.metadata.cuda]\narchs = 80\ncudart = 'shared'\nflags = '-g'\ninclude = 'inc'";
    let member = format!("{HEADER}archs = 90\nworkspace = true\nflags = '-lineinfo'");
    let tree =
        Tree::new(&[("Cargo.toml", root), ("inc/a.h", ""), ("crates/app/Cargo.toml", &member)]);
    let env = Env::default();
    let config = tree.load(&env, "crates/app/Cargo.toml").unwrap();
    assert_eq!((archs(&config).as_str(), config.cudart), ("90", Cudart::Shared));
    assert_eq!(
        config.options.flags.iter().map(|flag| &flag.value).collect::<Vec<_>>(),
        ["-g", "-lineinfo"]
    );
    assert_eq!(config.options.include[0].value, Path::new("../../inc"));
    assert!(env.watched_paths().contains(&tree.0.path().join("Cargo.toml")));

    fs::write(tree.0.path().join("crates/app/Cargo.toml.orig"), "").unwrap();
    assert_refused(
        tree.load(&env, "crates/app/Cargo.toml"),
        &["`cargo package` does not copy", "Cargo.toml:5:"],
    );
}

#[test]
fn a_workspace_that_excludes_the_package_is_not_its_own() {
    let root = "[workspace]\nexclude = ['app']\n[workspace.metadata.cuda]\narchs = 80";
    let tree = Tree::new(&[
        ("Cargo.toml", root),
        ("app/Cargo.toml", &format!("{HEADER}workspace = true")),
    ]);
    assert_refused(tree.load(&Env::default(), "app/Cargo.toml"), &["in no workspace"]);
}

#[test]
fn globs_find_each_source_once_and_skip_build_output() {
    let files = [
        "a.cu",
        "k/b.cu",
        "k/b.cuh",
        "k/.#b.cu",
        "k/deep/c.cu",
        "k/old/d.cu",
        "target/CACHEDIR.TAG",
        "target/e.cu",
    ];
    let tree = Tree::new(&files.map(|name| (name, "")));
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", tree.0.path().join("k/loop")).unwrap();
    let find = |keys: &str| {
        Sources::find(
            &load(&format!("archs = 80\nlibs.k = {{ {keys} }}")).unwrap().units[0],
            tree.0.path(),
        )
    };

    let found = find("sources = ['**/*.cu', './k/b.cu'], exclude = 'k/old'").unwrap();
    assert_eq!(found.files, ["a.cu", "k/b.cu", "k/deep/c.cu"].map(PathBuf::from));
    let found = find("sources = 'k/*.cu'").unwrap();
    assert_eq!(
        (found.files, Vec::from_iter(found.folders)),
        (vec!["k/b.cu".into()], vec!["k".into()])
    );

    assert_refused(
        find("sources = ['a.cu', 'gone/*.cu']"),
        &["`gone/*.cu` matches no file", "Cargo.toml:5:"],
    );
    assert_refused(find("sources = 'k'"), &["`k/*.cu`"]);
    assert_refused(find("sources = 'k/b.*'"), &["b.cuh` is not a CUDA"]);
    assert_refused(find("sources = 'a.cu', exclude = '*.cu'"), &["is also in `exclude`"]);
}
