//! A password or a token in a URL never reaches a log. No test here contacts a server.

use crate::MODULE;
use crate::support::Project;

const SECRET: &str = "s3cret";

/// Each holds the secret. The last three are refused as URLs.
const URLS: [&str; 13] = [
    "https://ci:s3cret@host.invalid/x.git",
    "https://s3cret@host.invalid/x.git",
    "https://ci:%733cret@host.invalid/x.git",
    "https://ci:a/b c'd@s3cret@host.invalid/x.git",
    "https://ci:s3cret#a@host.invalid/x.git",
    "https://ci:s3cret?a@host.invalid/x.git",
    "https://host.invalid/x.git?private_token=s3cret",
    "https://host.invalid/x.git?a=b@c&key=s3cret",
    "ssh://ci:s3cret@host.invalid/x.git",
    "ci:s3cret@host.invalid:x.git",
    "-https://ci:s3cret@host.invalid/x.git",
    "helper::ci:s3cret@host.invalid/x.git",
    "https://ci:\\ts3cret@host.invalid/x.git",
];

/// Its git fails every fetch, and repeats its arguments and the secret, as a server's refusal may.
fn with_include(include: &str) -> Project {
    let project = Project::new(&format!("archs = '80'\ninclude = [{include}]\n{MODULE}"));
    let git =
        format!("case $* in *fetch*) echo \"$*\nremote: {SECRET} has expired\" >&2; exit 1;; esac");
    let folder = project.program("bin/git", &git).with_file_name("");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let cache = project.dir.join("cache");
    project.var("PATH", path).var("XDG_CACHE_HOME", cache).var("CARGO_NET_OFFLINE", "false")
}

#[test]
fn a_failed_or_refused_fetch_hides_the_secret() {
    for (index, url) in URLS.into_iter().enumerate() {
        let project = with_include(&format!("{{ git = \"{url}\", rev = '{}' }}", "a".repeat(40)));
        let (code, said) = match index < 10 {
            true => ("io-failed", "remote: *** has expired"),
            false => ("config-invalid", "is not a repository's URL"),
        };
        project.script().fails(code).says(said).never_says("3cret");
        project.cli("plan --format compile-commands").says("***").never_says("3cret");
        project.var("CARGO_NET_OFFLINE", "true").script().fails(code).never_says("3cret");
    }
}

#[test]
fn a_mistake_in_the_manifest_hides_the_secret() {
    let url = URLS[0];
    for include in [format!("'{url}'"), format!("{{ git = 'a', rev = '{url}' }}")] {
        with_include(&include).script().fails("config-invalid").says("***").never_says(SECRET);
    }
    let unparsable = with_include(&format!("{{ git = '{url}' rev }}"));
    unparsable.script().fails("config-invalid").never_says(SECRET);
    for command in ["init", "plan"] {
        unparsable.cli(command).fails("config-invalid").never_says(SECRET);
    }
}
