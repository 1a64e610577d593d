//! What has been promised: the public API, the error codes, and what the manual shows.
#![allow(clippy::disallowed_methods)]

#[path = "../support/mod.rs"]
mod support;

mod errors;
mod examples;
mod reference;

use std::fs;
use std::path::Path;

use support::{Cuda, Outcome, ROOT, cli, command, lasting};

#[test]
fn a_crate_that_uses_the_whole_api_still_builds_and_passes() {
    let manifest = Path::new(ROOT).join("tests/downstream/Cargo.toml");
    for (mut command, action) in [(command(env!("CARGO")), "test"), (cli(), "verify")] {
        command.arg(action).arg("--manifest-path").arg(&manifest);
        command
            .env("NVCC", Cuda::install("13.0").nvcc)
            .env("CARGO_TARGET_DIR", lasting("projects"));
        Outcome::of(&mut command).succeeds();
    }
}

/// The first name of every path after `crate::`, as in `crate::a::B` and `crate::{a, b::{C, D}}`.
fn modules_named_in(text: &str) -> Vec<&str> {
    let mut starts = Vec::new();
    for path in text.split("crate::").skip(1) {
        starts.push(path);
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            } else if depth == 1 && matches!(c, '{' | ',') {
                starts.push(path[at + 1..].trim_start());
            }
        }
    }
    let ends_name = |c: char| !c.is_alphanumeric() && c != '_';
    starts
        .iter()
        .filter_map(|path| path.split(ends_name).next())
        .filter(|name| !name.is_empty())
        .collect()
}

#[test]
fn the_layering_test_sees_grouped_imports() {
    let text = "use crate::{a, b::{x, y},\n c}; use crate::d; crate::e::f(g, h)";
    assert_eq!(modules_named_in(text), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_feature_gates_only_a_module_a_re_export_or_an_optional_dependency() {
    // This file uses memmap2 with `cli`, and reads the whole file without it.
    const WITH_OPTIONAL_DEPENDENCY: &str = "read/binary.rs";
    let mut gates = 0;
    for path in glob::glob(&format!("{}/src/**/*.rs", glob::Pattern::escape(ROOT))).unwrap() {
        let path = path.unwrap();
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<&str> = text.lines().map(str::trim).collect();
        for (at, line) in lines.iter().enumerate() {
            if !line.contains("feature = \"") || line.starts_with("//") {
                continue;
            }
            gates += 1;
            let item = lines[at..].iter().find(|line| !line.starts_with("#[")).unwrap();
            let is_module = item.ends_with(';') && item.split(' ').any(|word| word == "mod");
            let is_re_export = item.starts_with("pub") && item.contains(" use ");
            let allows_unused = path.ends_with("src/lib.rs") && item.starts_with("#![cfg_attr");
            assert!(
                is_module
                    || is_re_export
                    || allows_unused
                    || path.ends_with(WITH_OPTIONAL_DEPENDENCY),
                "a feature gates `{item}` at {}:{}",
                path.display(),
                at + 1
            );
        }
    }
    assert!((1..=60).contains(&gates), "{gates} attributes name a feature");
}

#[test]
fn each_module_uses_only_those_that_the_architecture_page_lists_before_it() {
    fn text_below(path: &Path) -> String {
        match fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| text_below(&entry.unwrap().path())).collect(),
            Err(_) if path.to_string_lossy().contains("/tests") => String::new(),
            Err(_) => fs::read_to_string(path).unwrap_or_default(),
        }
    }
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let rows = page.split_once("## Modules").unwrap().1.split_once("\n## ").unwrap().0.lines();
    let modules: Vec<&str> =
        rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    let src = Path::new(ROOT).join("src");
    for (position, module) in modules.iter().enumerate() {
        let text = text_below(&src.join(module)) + &text_below(&src.join(format!("{module}.rs")));
        assert!(!text.is_empty(), "there is no module {module}");
        let used = modules_named_in(&text);
        for later in &modules[position + 1..] {
            assert!(!used.contains(later), "{module} uses {later}");
        }
    }
    assert!(modules.len() > 12, "{modules:?}");
}
