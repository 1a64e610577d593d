//! The reference has every key, variable and flag, and its links lead somewhere. errors.rs checks the codes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Outcome, Project, ROOT, cli};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn files(pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(ROOT));
    glob::glob(&pattern).unwrap().map(Result::unwrap).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('"').skip(1).step_by(2)
}

/// Each key of the page, with its section.
fn keys_on(page: &str) -> Vec<(&str, &str)> {
    page.split("\n### `").skip(1).map(|section| section.split_once("`\n").unwrap()).collect()
}

#[test]
fn every_key_has_a_heading_a_type_a_default_and_an_example_that_is_accepted() {
    let tables = [
        ("mod", ""),
        ("unit", ""),
        ("headers", "include."),
        ("launch", "launch."),
        ("prebuilt", "prebuilt."),
    ];
    let mut keys = BTreeSet::new();
    for (module, prefix) in tables {
        let source = read(format!("src/config/{module}.rs"));
        let list = source.split_once("const KEYS").unwrap().1.split_once("= [").unwrap().1;
        keys.extend(quoted(list.split_once(']').unwrap().0).map(|key| format!("{prefix}{key}")));
    }
    let page = read("docs/keys.md");
    assert_eq!(keys, keys_on(&page).iter().map(|(key, _)| key.to_string()).collect());

    let project = Project::new("").var("FATBIN_SKIP", "1");
    for file in [
        "cuda/util.cpp",
        "cuda/stubs.cu",
        "cuda/a_test.cu",
        "cuda/include/a.h",
        "ops/a.cu",
        "rust-kernels/b.ptx",
    ] {
        project.write(file, "");
    }
    for (key, section) in keys_on(&page) {
        assert!(section.starts_with("\n**Type:** ") && section.contains(" **Default:** "), "{key}");
        let example = section.split("```").nth(1).unwrap().strip_prefix("toml\n").unwrap();
        assert!(example.contains(key.rsplit('.').next().unwrap()), "{key}");
        let mut manifest: toml_edit::DocumentMut = example.parse().unwrap();
        let cuda = &mut manifest["package"]["metadata"]["cuda"];
        cuda["archs"].or_insert(toml_edit::value("90"));
        for (kind, unit, sources) in
            [("libs", "kernels", "cuda/*.cu"), ("modules", "ops", "ops/*.cu")]
        {
            if cuda.get(kind).is_some() {
                cuda[kind][unit]["sources"].or_insert(toml_edit::value(sources));
            }
        }
        manifest["package"]["name"] = toml_edit::value("app");
        project.write(
            "Cargo.toml",
            &format!("{manifest}\n[features]\ncuda = []\n[workspace.metadata.cuda]"),
        );
        project.script().succeeds();
    }
}

#[test]
fn every_variable_is_on_one_page() {
    let mut ours = BTreeSet::new();
    for file in files("src/**/*.rs").iter().filter(|file| !file.ends_with("tests.rs")) {
        let source = read(file);
        for rest in source.split("\"FATBIN_").skip(1) {
            let (name, _) = rest.split_once('"').unwrap();
            if name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_') {
                ours.insert(format!("FATBIN_{name}"));
            }
        }
    }
    assert!(ours.len() > 15, "{ours:?}");
    let others = "NVCC CUDACXX CUDA_HOME CUDA_PATH CUDA_ROOT NVCC_CCBIN CUDAHOSTCXX CXX DOCS_RS";
    let page = read("docs/variables.md");
    let rows: Vec<&str> = page.lines().filter_map(|row| row.split('|').nth(1)).collect();
    for name in ours.iter().map(String::as_str).chain(others.split(' ')) {
        assert!(rows.iter().any(|cell| cell.contains(&format!("{name}`"))), "{name} has no row");
    }
}

#[test]
fn every_command_and_flag_is_in_its_section() {
    let help = |words: &[&str]| Outcome::of(cli().args(words).arg("--help")).succeeds().stdout;
    let subcommands = |help: &str| -> Vec<String> {
        let list = help
            .split_once("Commands:\n")
            .map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
        let names = list.lines().filter_map(|line| line.split_whitespace().next());
        names.filter(|name| *name != "help").map(str::to_owned).collect()
    };
    let (page, commands) = (read("docs/cli.md"), subcommands(&help(&[])));
    assert!(commands.len() >= 10, "{commands:?}");
    for command in &commands {
        let section =
            page.split("\n## ").find(|section| section.starts_with(&format!("{command}\n")));
        let section = section.unwrap_or_else(|| panic!("{command} has no section"));
        let is_in_word = |c: char| c.is_ascii_lowercase() || c == '-';
        let words: BTreeSet<&str> = section.split(|c| !is_in_word(c)).collect();
        let mut helps = vec![help(&[command])];
        for subcommand in subcommands(&helps[0]) {
            assert!(words.contains(&*subcommand), "{command} {subcommand}");
            helps.push(help(&[command, &subcommand]));
        }
        for line in
            helps.iter().flat_map(|help| help.lines()).filter(|line| line.trim().starts_with('-'))
        {
            let flag = line.split(|c| !is_in_word(c)).find(|word| word.starts_with("--"));
            assert!(
                flag.is_none_or(|flag| flag == "--help" || words.contains(flag)),
                "{command}: {line}"
            );
        }
    }
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let text = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    text.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn every_link_between_pages_leads_somewhere_and_the_readme_leads_to_every_page() {
    let (mut links, readme) = (0, read("README.md"));
    for page in [files("docs/*.md"), files("*.md")].concat() {
        let text = read(&page);
        let inline = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        let defined =
            text.lines().filter_map(|line| Some(line.strip_prefix('[')?.split_once("]: ")?.1));
        for link in inline.chain(defined).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || read(&target).lines().any(|it| it.starts_with('#') && anchor_of(it) == anchor);
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{link} in {}",
                page.display()
            );
            links += 1;
        }
        let name = page.strip_prefix(ROOT).unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("({name})")), "{name}");
    }
    assert!(links > 100);
}

#[test]
fn the_pages_on_docs_rs_have_no_relative_link_there() {
    let module = read("src/manual.rs");
    for name in ["tutorial", "concepts", "keys"] {
        assert!(module.contains(&format!("page!({name});")));
        let page = read(format!("docs/{name}.md"));
        assert!(
            page.split("](")
                .skip(1)
                .all(|link| link.starts_with(['#']) || link.starts_with("http")),
            "{name}"
        );
        for (label, _) in page.lines().filter_map(|line| line.strip_prefix('[')?.split_once("]: "))
        {
            assert!(
                module.contains(&format!("[{label}]: ")) || module.contains(&format!("{label:?}")),
                "{label}"
            );
        }
    }
}
