//! Prebuilt files that are outside the package.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::prebuilt_libraries::{USER_PATH, as_user, user_script};
use crate::support::{CALLER, Manner, Outcome, Project, ROOT, Server, command};

/// A package whose module is the stored one, with its file on a server. `rest` follows the host in its URL.
fn published(rest: &str) -> (Project, Server) {
    let (project, stored) = (Project::new(""), Path::new(ROOT).join("tests/data/prebuilt-2"));
    Outcome::of(command("cp").arg("-r").arg(stored.join(".")).arg(&project.dir)).succeeds();
    let (file, upload) =
        (project.dir.join("prebuilt/fill.fatbin"), project.dir.with_file_name("upload"));
    let sha256 = Outcome::of(command("sha256sum").arg(&file)).succeeds().stdout[..64].to_owned();
    let line = format!(" fill.fatbin\ndownload {sha256} {}\n", file.metadata().unwrap().len());
    project.edit("prebuilt/fatbin-index.txt", " fill.fatbin\n", &line);
    fs::create_dir(&upload).unwrap();
    fs::rename(file, upload.join(format!("{}-fill.fatbin", &sha256[..16]))).unwrap();

    let server = Server::start(upload);
    let key = format!("{{ dir = 'prebuilt', url = '''{}{rest}''' }}", server.url);
    project.table(
        &fs::read_to_string(stored.join("table.toml")).unwrap().replace("\"prebuilt\"", &key),
    );
    let cache = project.dir.with_file_name("cache");
    (
        project.var("XDG_CACHE_HOME", cache).var("CARGO_PKG_VERSION", "1.2.3").var("no_proxy", "*"),
        server,
    )
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn downloads(project: &Project) -> Vec<PathBuf> {
    files_in(project.dir.with_file_name("cache/fatbin/prebuilt"))
}

fn has_the_published_file(project: &Project) -> bool {
    let published = fs::read(&files_in(project.dir.with_file_name("upload"))[0]).unwrap();
    fs::read(project.out_dir.join("ops/fill.fatbin")).is_ok_and(|built| built == published)
}

#[test]
fn a_file_is_downloaded_once_for_each_user_and_again_if_its_copy_is_damaged() {
    let (project, server) = published("/v{version}/");
    // Cargo's lock keeps two builds out of one OUT_DIR, so these share only the user's cache.
    let builds =
        [project.out_dir.clone(), project.out_dir.with_file_name("other")].map(|out_dir| {
            fs::create_dir_all(&out_dir).unwrap();
            user_script(&project).env("OUT_DIR", out_dir).stdout(Stdio::piped()).spawn().unwrap()
        });
    for build in builds {
        let said = String::from_utf8(build.wait_with_output().unwrap().stdout).unwrap();
        assert!(said.contains("rustc-cfg=fatbin_unit") && !said.contains("cargo::error"), "{said}");
    }
    let [kept] = &downloads(&project)[..] else { panic!("{:?}", downloads(&project)) };
    assert_eq!(server.requests()[0], format!("/v1.2.3/{}", kept.file_name().unwrap().display()));
    as_user(&project, &[("CARGO_NET_OFFLINE", "true")]).succeeds().never_says("warning");
    assert!(server.requests().is_empty() && has_the_published_file(&project));

    fs::write(kept, "damaged").unwrap();
    server.answers(Manner::Moved);
    as_user(&project, &[]).succeeds();
    assert!(server.requests().len() == 2 && has_the_published_file(&project));

    let size = kept.metadata().unwrap().len();
    project.write("../cache/fatbin/prebuilt/notes", "mine");
    project.cli("cache --json").says(&format!("\"downloads\":{size}}}"));
    project.cli("cache clear").exits(0).says("of downloaded prebuilt files");
    assert_eq!(downloads(&project).len(), 1);
    // With no folder for caches, the copy is kept in the target folder.
    server.answers(Manner::CutOnce);
    for _ in 0..2 {
        as_user(&project, &[("XDG_CACHE_HOME", "/dev/null")]).succeeds().never_says("warning");
    }
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_wrong_download_is_never_used_or_kept() {
    let (project, server) = published("");
    for (manner, cause) in [
        (Manner::NotFound, "404"),
        (Manner::OneByteChanged, "does not have the SHA-256"),
        (Manner::Cut, "cannot be downloaded (curl: (18)"),
        (Manner::Short, "bytes, and should have"),
        (Manner::Endless, "does not have the SHA-256"),
    ] {
        server.answers(manner);
        as_user(&project, &[]).fails("prebuilt-unavailable").says(cause).says(&server.url);
        assert!(downloads(&project).is_empty() && !has_the_published_file(&project), "{manner:?}");
    }
    server.answers(Manner::OneByteChanged);
    project.script().succeeds().says("compiling from source, because").says("SHA-256");
    server.requests();

    as_user(&project, &[("CARGO_NET_OFFLINE", "true")])
        .fails("prebuilt-unavailable")
        .says("Cargo is offline");
    as_user(&project, &[("PATH", "/nowhere")])
        .fails("prebuilt-unavailable")
        .says("curl does not run");
    // Files that could not serve are not asked for.
    as_user(&project, &[("FATBIN_GPUS", "T4")]).fails("gpu-uncovered");
    project.edit("ops/fill.cu", "fill", "full");
    as_user(&project, &[]).fails("prebuilt-stale");
    assert!(server.requests().is_empty());
}

#[test]
fn a_long_download_shows_its_progress_and_a_killed_one_leaves_nothing() {
    let (project, server) = published("");
    server.answers(Manner::Stalled);
    let mut build =
        user_script(&project).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(build.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    build.kill().unwrap();
    build.wait().unwrap();
    assert!(
        line.contains("downloading ") && line.contains("-fill.fatbin, 0.0 of 0.0 MB"),
        "{line}"
    );
    assert!(downloads(&project).is_empty());
    server.answers(Manner::Right);
    as_user(&project, &[]).succeeds();
    assert!(has_the_published_file(&project));
}

#[test]
fn a_url_stays_text_and_its_secrets_stay_out_of_messages() {
    let (project, server) = published("/$(touch ran);[1-3]{a,b}`id`'x?token=hush");
    project.edit("Cargo.toml", "http://", "http://me:hidden@");
    server.answers(Manner::NotFound);
    let refused = as_user(&project, &[]).fails("prebuilt-unavailable");
    refused.never_says("hush").never_says("hidden");
    let [path] = &server.requests()[..] else { panic!("not one request") };
    assert!(path.starts_with("/$(touch%20ran);[1-3]{a,b}`id`'x/"), "{path}");
    assert!(path.ends_with("-fill.fatbin?token=hush") && !project.dir.join("ran").exists());

    for (key, cause) in [
        ("{ dir = 'p', url = '-o/x' }", "must be an https or http URL"),
        ("{ dir = 'p', url = 'file:///x' }", "must be an https or http URL"),
        ("{ dir = 'p', url = 'https://a.example/{verison}' }", "`{verison}` is not a placeholder"),
        ("{ url = 'https://a.example' }", "add `dir = "),
        ("{ dir = 'p', uri = 'https://a.example' }", "did you mean `url`?"),
        ("'https://a.example/v1'", "give both keys"),
    ] {
        project.table(&format!(
            "archs = ['80']\nmodules.ops = {{ sources = 'ops/*.cu', prebuilt = {key} }}"
        ));
        as_user(&project, &[]).fails("config-invalid").says(cause);
    }
}

#[test]
fn a_mirror_replaces_the_url_and_a_folder_needs_no_network() {
    const MIRROR: &str = "FATBIN_PREBUILT_MIRROR";
    let (project, server) = published("");
    let upload = project.dir.with_file_name("upload");
    let sealed =
        [(MIRROR, upload.to_str().unwrap()), ("CARGO_NET_OFFLINE", "true"), ("PATH", "/nowhere")];
    as_user(&project, &sealed).succeeds().never_says("warning");
    assert!(has_the_published_file(&project));
    as_user(&project, &[(MIRROR, "/nowhere")]).fails("prebuilt-unavailable").says("to the mirror");
    let without_it = as_user(&project, &[(MIRROR, "/usr")]).stdout;
    assert!(
        without_it.contains("rerun-if-changed=/usr\n") && !without_it.contains("changed=/usr/")
    );
    Outcome::of(project.script_command().env(MIRROR, "upload"))
        .fails("config-invalid")
        .says("absolute");

    let mirror = Server::start(upload.clone());
    as_user(&project, &[(MIRROR, &mirror.url)]).succeeds();
    assert!(mirror.requests().len() == 1 && server.requests().is_empty());
    project.cli("cache clear").exits(0);
    let file = &files_in(upload.clone())[0];
    fs::write(file, Vec::from_iter(fs::read(file).unwrap().into_iter().rev())).unwrap();
    as_user(&project, &sealed).fails("prebuilt-unavailable").says("does not have the SHA-256");
}

#[test]
fn a_library_goes_through_cargo_package_and_builds_from_a_server_with_no_nvcc_and_no_gxx() {
    let project = Project::new("");
    let [upload, cache] = ["upload", "cache"].map(|name| project.dir.with_file_name(name));
    let (project, server) =
        (project.var("XDG_CACHE_HOME", cache).var("no_proxy", "*"), Server::start(upload));
    let unit = "archs = ['80']\nlibs.kernels.sources = 'cuda/*.cu'\nlibs.kernels.prebuilt";
    project.table(&format!("{unit} = {{ dir = 'prebuilt', url = '{}/v{{version}}' }}", server.url));
    project.write("src/main.rs", CALLER).edit("Cargo.toml", "path = ", "version = '0.1'\npath = ");
    project.cli("prebuild").exits(2).says("--out target/upload");
    project.cli("prebuild --out ../upload").exits(0).says("EULA").never_says("warning");
    let [target] = &files_in(project.dir.join("prebuilt"))[..] else { panic!("not one target") };
    assert_eq!(files_in(target.clone()), [target.join("fatbin-index.txt")]);

    let project = project.var("NVCC", "/no/nvcc").var("PATH", USER_PATH.with_rust());
    let package = format!("package --allow-dirty --config patch.crates-io.fatbin.path='{ROOT}'");
    project.cargo(&package).succeeds().never_says("from source");
    let names = Vec::from_iter(
        server.requests().iter().map(|path| path.split_once('-').unwrap().1.to_owned()),
    );
    assert_eq!(names, ["libkernels.a", "libcudart_static.a"]);
    project.cargo("run").succeeds().says("answer 42");
    assert!(server.requests().is_empty());
    project.edit("cuda/k.cu", "42", "43").cargo(&package).fails("prebuilt-stale");
}
