//! compile_commands.json, with clang's flags, since clangd does not understand nvcc's.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::arch::{Arch, Platform};
use crate::cli::output::warn;
use crate::config::{Config, Fetch, Options, Sources, UnitConfig, UnitKind, is_device_code};
use crate::error::{Error, Result};
use crate::link;
use crate::plan::{ArchLimit, named_archs};
use crate::script::Planner;
use crate::sys::Env;
use crate::toolkit::Compiler;

/// An entry for every source, even one that the features or the archs leave out, since an editor
/// opens those too.
pub(super) fn of(env: &Arc<Env>, config: &Config, platform: &Platform) -> Result<Value> {
    let (planner, toolkit) = &Planner::find(env, config, platform)?;
    let dir = &config.package_dir;
    let compiler = Compiler::new(env, toolkit, dir, &config.options.flags, platform)?;
    let mut entries = Vec::new();
    for unit in &config.units {
        let mut options = config.options_of(unit);
        options.include.extend(link::vendor_headers(&compiler, platform, &config.link));
        let go_on = |error: Error| {
            warn(&error.into_warning());
            Ok(())
        };
        options.locate_headers(env, dir, Fetch::Never, go_on)?;
        // The build script may generate all of a unit's sources, so none need exist yet.
        let sources =
            if unit.sources.is_empty() { Sources::default() } else { Sources::find(unit, dir)? };
        for source in sources.files.iter().chain(&sources.fallback).filter(|it| !is_device_code(it))
        {
            let file = dir.join(source).to_string_lossy().into_owned();
            let mut arguments = language(source, unit, planner);
            for folder in &compiler.layout.include_dirs {
                arguments.extend(["-isystem".to_owned(), folder.to_string_lossy().into_owned()]);
            }
            arguments.extend(preprocessor(&options, dir, arguments[0] == "clang++"));
            arguments.extend(["-c".to_owned(), file.clone()]);
            entries.push(
                json!({ "directory": dir.to_string_lossy(), "file": file, "arguments": arguments }),
            );
        }
    }
    Ok(entries.into())
}

fn language(source: &Path, unit: &UnitConfig, planner: &Planner) -> Vec<String> {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    match source.extension().and_then(|extension| extension.to_str()) {
        Some("c") if unit.kind == UnitKind::Lib => words("clang"),
        Some("cpp" | "cc" | "cxx") if unit.kind == UnitKind::Lib => words("clang++"),
        // clang does not recognise every toolkit layout, so the flags state what it would read from
        // the toolkit.
        _ => words(&format!(
            "clang++ -xcuda --cuda-gpu-arch=sm_{} -nocudainc -nocudalib --no-cuda-version-check \
             -Xclang -target-sdk-version={} -include __clang_cuda_runtime_wrapper.h",
            lowest_arch(unit, planner),
            planner.plan.toolkit.release
        )),
    }
}

/// The unit's lowest arch, which an older clang is the most likely to know.
fn lowest_arch(unit: &UnitConfig, planner: &Planner) -> Arch {
    let listed = planner.plan.targets.archs().next().expect("a plan has a target");
    match &unit.request.limit {
        ArchLimit::None => listed,
        ArchLimit::MinArch(floor) => listed.max(Arch::plain(floor.value)),
        ArchLimit::Only(list) => named_archs(list).map(|(arch, _)| arch).min().unwrap_or(listed),
    }
}

/// The flags for include folders and defines, and the other flags that change how a source is parsed.
fn preprocessor(options: &Options, dir: &Path, is_cxx: bool) -> Vec<String> {
    let folders = options.include.iter().map(|it| format!("-I{}", dir.join(&it.value).display()));
    let mut arguments: Vec<_> =
        folders.chain(options.defines.iter().map(|it| format!("-D{}", it.value))).collect();
    for flag in options.parsed_flags() {
        match &*flag.option {
            "-I" | "-D" | "-U" | "-isystem" | "-include" => {
                arguments.push(flag.option + &flag.value)
            }
            "-std" if is_cxx => arguments.push(format!("-std={}", flag.value)),
            _ => {}
        }
    }
    arguments
}
