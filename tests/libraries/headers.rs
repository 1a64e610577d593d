//! Headers from a variable and from a git commit.

use std::fs;

use crate::MODULE;
use crate::support::{Outcome, Project, command};

const USES_HEADER: &str = "#include <tile.h>\nstatic_assert(TILE == 16, \"wrong header\");\n__global__ void k(int *a) { *a = TILE; }";

/// A package that takes tile.h from the older of two commits of a local repository, and that commit.
fn with_repository() -> (Project, String) {
    let project = Project::new("");
    let git = |args: &str| {
        let mut git = command("git");
        git.args(
            "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false".split(' '),
        );
        Outcome::of(git.args(args.split(' ')).current_dir(project.dir.join("a $(b); c")))
            .succeeds()
            .stdout
    };
    for tile in [16, 32] {
        project.write("a $(b); c/include/tile.h", &format!("#define TILE {tile}\n"));
        ["init -q", "add .", "commit -q -m tile"].into_iter().for_each(|args| _ = git(args));
    }
    let rev = git("rev-parse HEAD~").trim().to_owned();
    let url = project.dir.join("a $(b); c");
    let include = format!(
        "{{ git = 'file://{}', rev = '{rev}', subdir = 'include', env = 'TILE_DIR' }}",
        url.display()
    );
    project
        .table(&format!("archs = '80'\ninclude = [{include}]\n{MODULE}"))
        .write("cuda/k.cu", USES_HEADER);
    let cache = project.dir.join("cache");
    (project.var("XDG_CACHE_HOME", cache).var("CARGO_NET_OFFLINE", "false"), rev)
}

fn cached(project: &Project) -> Vec<String> {
    let entries = fs::read_dir(project.dir.join("cache/fatbin/git")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_commit_is_fetched_once_and_only_by_a_build_that_may_use_the_network() {
    let (project, rev) = with_repository();
    project.cli("plan").succeeds();
    project.cli("plan --format compile-commands").succeeds().says("only a build fetches it");
    let project = project.var("DOCS_RS", "1");
    project.script().succeeds();
    let project = project.var("DOCS_RS", "").var("CARGO_NET_OFFLINE", "true");
    project.script().fails("io-failed").says("Cargo is offline").says("set TILE_DIR");
    let project = project.var("CARGO_NET_OFFLINE", "false");
    project.cargo("check --offline").fails("io-failed").says("Cargo is offline");
    assert!(cached(&project).is_empty());

    // As in a git hook, and with a server that gives only what a branch leads to.
    let project = project
        .var("GIT_DIR", "/no/such/repository")
        .var("GIT_CONFIG_PARAMETERS", "'protocol.version=0'");
    project.cargo("check").succeeds();
    project.cargo("check").succeeds().never_says("Compiling");
    assert_eq!(cached(&project), [rev.as_str()]);
    fs::remove_dir_all(project.dir.join("a $(b); c")).unwrap();
    project.cli("plan --format compile-commands").succeeds().says(&format!("{rev}/include"));
    project.var("CARGO_NET_OFFLINE", "true").script().succeeds();
}

#[test]
fn a_failed_or_killed_fetch_leaves_nothing_that_is_used() {
    let (project, rev) = with_repository();
    project
        .edit("Cargo.toml", &rev, &"0".repeat(40))
        .script()
        .fails("io-failed")
        .says("set TILE_DIR");
    assert!(cached(&project).is_empty());
    project.edit("Cargo.toml", &"0".repeat(40), &rev);

    // This git kills the build script after the checkout, and spoils what it checked out.
    let real = Outcome::of(command("sh").args(["-c", "command -v git"])).stdout;
    let killer = format!(
        "{} \"$@\" || exit\ncase \"$*\" in *read-tree*) : > \"$4/include/tile.h\"; kill -9 $PPID;; esac",
        real.trim()
    );
    let folder = project.program("bin/git", &killer).with_file_name("");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    assert_eq!(Outcome::of(project.script_command().env("PATH", path)).code, None);
    assert!(matches!(&cached(&project)[..], [partial] if *partial != rev));
    project.script().succeeds();
}

#[test]
fn the_users_git_settings_and_a_hooks_variables_do_not_stop_a_fetch() {
    let (project, rev) = with_repository();
    let hooks = project.program("hooks/reference-transaction", "exit 1").with_file_name("");
    let attributes = project.write("attributes", "*.h filter=lfs").dir.join("attributes");
    let repository = project.dir.join("a $(b); c");
    let git = |args: &str| {
        Outcome::of(command("git").args(args.split(' ')).current_dir(&repository)).succeeds().stdout
    };
    project.write("a $(b); c/include/real.h", "#define TILE 16");
    Outcome::of(command("ln").args(["-sf", "real.h", "include/tile.h"]).current_dir(&repository))
        .succeeds();
    project.write("a $(b); c/.gitmodules", "[submodule \"sub\"]\npath = sub\nurl = ../sub");
    git("add .");
    git(&format!("update-index --add --cacheinfo 160000,{rev},sub"));
    git("-c user.name=a -c user.email=a@example.com -c commit.gpgsign=false commit -qm sub");
    project.edit("Cargo.toml", &rev, git("rev-parse HEAD").trim());

    let filter = "'filter.lfs.smudge=false' 'filter.lfs.required=true'";
    for (variable, value) in [
        ("GIT_DEFAULT_HASH", "sha256"),
        ("GIT_CONFIG_PARAMETERS", "'core.symlinks=false'"),
        ("GIT_QUARANTINE_PATH", "/no/such/folder"),
        ("GIT_CONFIG_PARAMETERS", "'init.defaultObjectFormat=sha256'"),
        ("GIT_CONFIG_PARAMETERS", "'submodule.recurse=true' 'submodule.active=.'"),
        (
            "GIT_CONFIG_PARAMETERS",
            &format!("'core.attributesFile={}' {filter}", attributes.display()),
        ),
        (
            "GIT_CONFIG_PARAMETERS",
            &format!("'core.hooksPath={}' 'protocol.version=0'", hooks.display()),
        ),
    ] {
        Outcome::of(project.script_command().env(variable, value)).succeeds();
        fs::remove_dir_all(project.dir.join("cache/fatbin/git")).unwrap();
    }
}

/// Runs a program in the foreground of a new terminal, on which nobody types. Fails if the program's
/// descendant `ssh` has stopped, which would hang the build.
const AT_A_TERMINAL: &str = r#"
import os, pathlib, pty, sys, time
output = os.dup(1)
child, terminal = pty.fork()
if child == 0:
    os.dup2(output, 1)
    os.execv(sys.argv[1], sys.argv[1:])
while os.waitpid(child, os.WNOHANG)[0] == 0:
    try:
        ssh = int(pathlib.Path("ssh.id").read_text())
        if ") T" in pathlib.Path(f"/proc/{ssh}/stat").read_text():
            os.killpg(os.getpgid(ssh), 9)
            sys.exit("ssh has stopped")
    except (OSError, ValueError):
        pass
    time.sleep(0.02)
"#;

/// Builds a package whose headers are behind an ssh that runs `script`.
fn fetch_at_a_terminal(script: &str) -> (Project, Outcome) {
    let (project, _) = with_repository();
    project.edit("Cargo.toml", "file://", "ssh://host.invalid");
    let ssh = project.program("ssh", &format!("echo $$ >ssh.id\n{script}"));
    let build = project.script_command();
    let mut python = command("python3");
    python.args(["-c", AT_A_TERMINAL]).arg(build.get_program()).current_dir(&project.dir);
    python.envs(build.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let outcome = Outcome::of(python.env("GIT_SSH_COMMAND", ssh)).exits(0);
    (project, outcome)
}

#[test]
fn a_prompt_from_ssh_fails_at_once_and_the_error_says_how_to_avoid_it() {
    let prompt = "read answer </dev/tty || echo Host key verification failed. >&2; exit 255";
    let (_, outcome) = fetch_at_a_terminal(prompt);
    outcome.fails("io-failed").says("Host key verification failed").says("`ssh-add`");
}

#[test]
fn an_askpass_program_can_give_the_credentials() {
    let (project, _) = with_repository();
    project.edit("Cargo.toml", "file://", "ssh://host.invalid");
    let askpass = project.program("askpass", "echo token");
    // This stand-in makes git ask as it would for an HTTP password.
    let ask = "echo url=https://host.invalid | git -c credential.helper= credential fill >answer";
    let ssh = project.program("ssh", &format!("{ask}; exit 255"));
    let mut build = project.script_command();
    Outcome::of(build.env("GIT_SSH_COMMAND", ssh).env("GIT_ASKPASS", askpass)).fails("io-failed");
    let answer = std::fs::read_to_string(project.dir.join("answer")).unwrap();
    assert!(answer.contains("password=token"), "{answer}");
}

#[test]
fn at_a_terminal_ssh_still_ends_with_the_script() {
    // The parent of the guard, which leads the process group, is the script. ssh holds a lock for as
    // long as it lives, and leaves a mark if it outlives the script.
    let (project, _) = fetch_at_a_terminal(
        "exec 9>lock; flock 9
        guard=$(cut -d ' ' -f 5 /proc/$$/stat)
        : >killed; kill -9 $(cut -d ' ' -f 4 /proc/$guard/stat)
        sleep 60; : >survived",
    );
    Outcome::of(command("flock").args(["lock", "true"]).current_dir(&project.dir)).succeeds();
    assert!(project.dir.join("killed").exists() && !project.dir.join("survived").exists());
}

#[test]
fn a_variable_replaces_the_download_and_keeps_its_place_among_the_folders() {
    let (project, _) = with_repository();
    project.write("mine/include/tile.h", "#define TILE 16").write("later/tile.h", "#define TILE 8");
    project.edit("Cargo.toml", "}]", "}, 'later']");
    let (mine, wrong) = (project.dir.join("mine"), project.dir.join("later"));
    let project = project.var("TILE_DIR", wrong);
    project.script().fails("config-invalid").says("the folder that holds `include`");
    let project = project.var("TILE_DIR", mine);
    assert!(project.script().succeeds().stdout.contains("rerun-if-env-changed=TILE_DIR"));
    assert!(cached(&project).is_empty());
}

#[test]
fn wrong_tables_are_refused_before_git_runs() {
    let rev = "a".repeat(40);
    let cases = [
        ("env = 'DEP_TILE_ROOT'", "direct dependents"),
        ("subdir = 'include'", "needs `env` or `git`"),
        ("env = 'A', subdir = '../b'", "not a subfolder"),
        ("envs = 'A'", "did you mean `env`?"),
        ("git = 'repository'", "must be given together"),
        ("git = 'repository', tag = 'v1'", "give a full commit id as `rev`"),
        ("git = 'repository', rev = '7d49e6c'", "not a full commit id"),
        (&format!("git = '--version', rev = '{rev}'"), "not a repository's URL"),
        (&format!("git = 'ext::true', rev = '{rev}'"), "not a repository's URL"),
    ];
    for (table, said) in cases {
        let project = Project::new(&format!("archs = '80'\ninclude = [{{ {table} }}]\n{MODULE}"));
        project.script().fails("config-invalid").says(said).says("Cargo.toml:8:");
    }
}
