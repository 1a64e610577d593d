//! The scheduler makes what plain nvcc makes. CI runs this on every toolkit.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::lab::files_in;
use crate::support::{Outcome, Project, ROOT, command, cuobjdump_for};

/// Builds a unit of tests/speed/program both ways, and compares `file`, which must have these symbols.
fn assert_equivalent(unit: &str, file: &str, symbols: &[&str]) {
    assert_equivalent_for("'80', '90'", unit, file, symbols);
}

fn assert_equivalent_for(archs: &str, unit: &str, file: &str, symbols: &[&str]) {
    let project =
        Project::new(&format!("archs = [{archs}]\nflags = ['--extended-lambda']\n{unit}"));
    for (path, text) in files_in(&Path::new(ROOT).join("tests/speed/program")) {
        project.write(path.to_str().unwrap(), str::from_utf8(&text).unwrap());
    }
    let [scheduled, plain] =
        [("0", "cicc: ", "nvcc: "), ("1", "nvcc: ", "cicc: ")].map(|(is_plain, runs, never)| {
            let mut script = project.script_command();
            script
                .env("FATBIN_PLAIN", is_plain)
                .env("FATBIN_CACHE_DIR", "off")
                .env("FATBIN_TIMINGS", "1");
            Outcome::of(&mut script)
                .succeeds()
                .says(&format!("warning={runs}"))
                .never_says(&format!("warning={never}"));
            contents(&project.out_dir.join(file))
        });
    let names = scheduled.keys().chain(plain.keys());
    let differing: Vec<_> = names.filter(|name| scheduled.get(*name) != plain.get(*name)).collect();
    assert!(differing.is_empty(), "these differ: {differing:#?}");
    for (symbol, arch) in symbols.iter().flat_map(|symbol| {
        [(symbol, "sm_80"), (symbol, if archs.contains("90") { "sm_90" } else { "sm_89" })]
    }) {
        let is_it =
            |name: &String| name.contains(&format!("{arch}.cubin .text.")) && name.contains(symbol);
        assert!(plain.keys().any(is_it), "no {symbol} for {arch} in {:#?}", plain.keys());
    }
}

/// Each image's machine code, constants and symbols, or its PTX, as NVIDIA's cuobjdump extracts them.
fn contents(file: &Path) -> BTreeMap<String, Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let cuobjdump = cuobjdump_for(file);
    let mut found = BTreeMap::new();
    let mut parts = vec![file.to_owned()];
    if file.extension().is_some_and(|extension| extension == "a") {
        Outcome::of(command("ar").arg("x").arg(file).current_dir(&folder)).succeeds();
        parts =
            files_in(folder.path()).into_keys().map(|member| folder.path().join(member)).collect();
    }
    for part in parts {
        let (images, member) = (tempfile::tempdir().unwrap(), part.file_name().unwrap().display());
        for option in ["-xelf", "-xptx"] {
            Outcome::of(
                command(&cuobjdump).args(["-all", option, "all"]).arg(&part).current_dir(&images),
            )
            .succeeds();
        }
        for (image, bytes) in files_in(images.path()) {
            let image = image.to_str().unwrap();
            let image = format!("{member} {}", &image[image.rfind("sm_").unwrap()..]);
            if image.ends_with(".ptx") {
                // Debug sections spell names out in numbers.
                let text = String::from_utf8(bytes).unwrap();
                let code = text.split(".section").next().unwrap();
                found.insert(image, without_module_ids(code).into_bytes());
            } else {
                add_elf(&mut found, &image, &bytes);
            }
        }
        if let Some(host) =
            Some(fs::read(&part).unwrap()).filter(|bytes| bytes.starts_with(b"\x7fELF"))
        {
            add_elf(&mut found, &format!("{member} host"), &host);
        }
    }
    found
}

fn add_elf(found: &mut BTreeMap<String, Vec<u8>>, label: &str, bytes: &[u8]) {
    let elf = object::File::parse(bytes).unwrap();
    // Two sources' private kernels have one name once their ids are gone, so values are appended.
    let mut add = |name: &str, value: &[u8]| {
        found.entry(format!("{label} {}", without_module_ids(name))).or_default().extend(value);
    };
    for section in elf.sections() {
        let name = section.name().unwrap();
        if [".text", ".nv.constant", ".nv.global"].iter().any(|start| name.starts_with(start)) {
            add(name, section.data().unwrap());
        }
    }
    // The host's local symbols hold ids in further shapes, and nothing can refer to them.
    let is_host = label.ends_with("host");
    for symbol in elf.symbols().filter(|symbol| symbol.is_global() || !is_host) {
        add(&format!("symbol {}", symbol.name().unwrap()), &[symbol.is_global().into()]);
    }
}

/// nvcc's ids hash the source's absolute path, so they are all that may differ. Both kinds have the
/// form `_0123abcd_10_private_cu_SUFFIX`, and a mangled name states the length of the part with one.
fn without_module_ids(text: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.split_inclusive(|c| !is_word(c)).map(word_without_ids).collect()
}

fn word_without_ids(word: &str) -> String {
    if let Some((length, kernel)) = word.split_once("__device_stub_") {
        return format!(
            "{}<stub>{}",
            length.trim_end_matches(char::is_numeric),
            word_without_ids(kernel)
        );
    }
    for marker in ["__nv_static_", "_INTERNAL_", "_GLOBAL__N_"] {
        let Some((before, after)) = word.split_once(marker) else { continue };
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let (before, skipped) = if marker == "__nv_static_" {
            (before, digits(after) + 1 + after[..digits(after)].parse::<usize>().unwrap())
        } else {
            // The length is the last two digits: an earlier part of the name can end in a digit too.
            let Some(Ok(len)) = before.len().checked_sub(2).map(|at| before[at..].parse::<usize>())
            else {
                continue;
            };
            (&before[..before.len() - 2], len - marker.len())
        };
        return format!("{}<id>{}", word_without_ids(before), word_without_ids(&after[skipped..]));
    }
    match ["__fatbinwrap_", "__cudaRegisterLinkedBinary_"]
        .iter()
        .find(|start| word.starts_with(**start))
    {
        Some(start) => format!("{start}<id>"),
        None => word.to_owned(),
    }
}

const PRIVATE: [&str; 3] = ["<id>9anonymous", "internal", "apply"];

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_plain_anonymous_and_lambda_kernels() {
    let unit = "libs.unit.sources = ['plain.cu', 'one/private.cu']";
    assert_equivalent(unit, "libunit.a", &[&PRIVATE[..], &["sum_of_squares"]].concat());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_cub_and_thrust() {
    assert_equivalent(
        "libs.unit.sources = ['libraries.cu']",
        "libunit.a",
        &["DeviceReduce", "thrust"],
    );
}

#[test]
fn a_module_with_line_information() {
    let unit = "modules.unit = { sources = ['one/private.cu'], flags = ['-lineinfo'] }";
    assert_equivalent(unit, "unit/private.fatbin", &PRIVATE);
}

#[test]
fn device_debugging() {
    assert_equivalent(
        "libs.unit = { sources = ['one/private.cu'], flags = ['-G'] }",
        "libunit.a",
        &PRIVATE,
    );
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_separate_compilation_of_two_sources_with_one_name() {
    let unit = "libs.unit = { sources = ['*/private.cu'], rdc = true }";
    assert_equivalent(unit, "libunit.a", &[&PRIVATE[..], &["linked"]].concat());
}

/// Archs whose preprocessed text is the same. Each has PTX, so that it is compared as well as the SASS.
const NEIGHBOURS: &str = "'80+PTX', '86+PTX', '89+PTX', '100+PTX?', '120+PTX?'";

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_operations_that_neighbouring_archs_lower_differently() {
    let unit = "libs.unit.sources = ['built_ins/operations.cu']";
    assert_equivalent_for(NEIGHBOURS, unit, "libunit.a", &["library", "memory"]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_math_and_simd_built_ins() {
    let unit = "modules.unit.sources = ['built_ins/sweep.cu']";
    let known_to_differ = ["sinpif", "cospif", "tgammaf", "erfcinv", "__vsadu2", "__vnegss2"];
    assert_equivalent_for(NEIGHBOURS, unit, "unit/sweep.fatbin", &known_to_differ);
}
