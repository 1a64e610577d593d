//! Failures that are not the source's fault: the host compiler, memory, disk, size, arguments.

use std::path::Path;

use super::Failed;
use crate::arch::CudaVersion;

use crate::error::{Code, Error};
use crate::sys::Env;

pub(crate) const SHRINK: &str =
    "a binary cannot link with 2 GiB of it: list fewer archs, and leave `compress` on";
const NEWER_TOOLKIT: &str = "a newer toolkit: `cargo fatbin toolkit install` gets one";

const UNSUPPORTED: [&str; 3] = [
    "unsupported GNU version",
    "unsupported clang version",
    "unsupported Microsoft Visual Studio version",
];
const NO_CXX: [&str; 3] =
    ["cannot execute 'cc1plus'", "cannot execute ‘cc1plus’", "error trying to exec 'cc1plus'"];
/// What tools print when they run out of memory. The bare words "out of memory" are not enough,
/// since they could be in a source line that the compiler quotes.
pub(super) const NO_MEMORY: [&str; 6] = [
    "--error 0x89",
    "died due to signal 9",
    "Killed signal terminated",
    "rror: out of memory",
    "ERROR: out of memory",
    ": Memory allocation failure",
];
const TOO_LARGE: [&str; 4] =
    ["relocation truncated to fit", "larger than 2GB", "size of array", "File too big"];

pub(super) fn blame(
    env: &Env,
    release: CudaVersion,
    source: &Path,
    failed: &Failed,
) -> Option<Error> {
    let says = |words: &[&str]| words.iter().any(|text| failed.output.contains(text));
    let source = source.display();
    if says(&UNSUPPORTED) {
        let what = format!("nvcc {release} does not support this version of the host compiler");
        let error =
            Error::new(Code::HostCompiler, what).help(fitting_compiler(env, &failed.output));
        return Some(error.help(format!("or use {NEWER_TOOLKIT}")));
    }
    if is_glibc_clash(&failed.output) {
        let what = format!("the headers of nvcc {release} clash with this system's glibc");
        let why = "glibc 2.41 and later declare functions, such as cospi and rsqrt, that CUDA declares \
                   too; another gcc will not help";
        let fix = format!("use {NEWER_TOOLKIT}; or build in a container with an older glibc");
        return Some(Error::new(Code::HostCompiler, what).note(why).help(fix));
    }
    let (code, what, fix) = if says(&NO_CXX) {
        let fix = "install g++ (gcc-c++ on Red Hat), or set NVCC_CCBIN to a C++ compiler";
        (Code::HostCompiler, "the host compiler cannot compile C++".to_owned(), fix)
    } else if failed.ran_out_of_memory() {
        let what = format!("the compiler was killed on `{source}`, most likely for lack of memory");
        let fix = "the compiler was killed again when it ran alone: give the build more memory, or split the file; `cargo build -j1` also stops other crates from compiling at the same time, which FATBIN_JOBS does not";
        (Code::CompileFailed, what, fix)
    } else if says(&["Resource temporarily unavailable", "Cannot fork"]) {
        let fix = "raise `ulimit -u` or the container's limit on processes, or set FATBIN_JOBS=1";
        (
            Code::CompileFailed,
            format!("the system allows too few processes to compile `{source}`"),
            fix,
        )
    } else if says(&["No space left on device"]) {
        let fix = "free some space in the target folder and in the temporary folder";
        (Code::IoFailed, format!("a disk filled up while `{source}` was compiled"), fix)
    } else if says(&TOO_LARGE) && says(&[".fatbin", "nv_fatbin", "fatbinary", "fatbinData"]) {
        (Code::CompileFailed, format!("the device code of `{source}` is too large"), SHRINK)
    } else if failed.output.trim_start().starts_with("nvcc fatal") {
        let fix = "correct `flags`, or NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS if they are set";
        (Code::CompileFailed, format!("nvcc {release} refuses the arguments for `{source}`"), fix)
    } else {
        return None;
    };
    Some(Error::new(code, what).help(fix))
}

/// Whether a compiler's output shows that the toolkit's headers and glibc's declare the same function.
pub(crate) fn is_glibc_clash(output: &str) -> bool {
    output.contains("exception specification is incompatible")
        && (output.contains("mathcalls.h") || output.contains("math_functions.h"))
}

fn fitting_compiler(env: &Env, output: &str) -> String {
    let Some(newest) = newest_gcc(output) else {
        return "set NVCC_CCBIN to a compiler of a version that the message names".to_owned();
    };
    match (6..=newest).rev().find_map(|version| env.which(format!("g++-{version}"))) {
        Some(fitting) => format!("set NVCC_CCBIN={}", fitting.display()),
        None => format!(
            "install g++ {newest} or older, and set NVCC_CCBIN to it, as in NVCC_CCBIN=g++-{newest}"
        ),
    }
}

/// Reads the version from nvcc's "gcc versions later than 13 are not supported!".
fn newest_gcc(output: &str) -> Option<u32> {
    let (_, rest) = output.split_once("gcc versions later than ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|version| *version < 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(output: &str) -> Option<String> {
        let failed = Failed { output: output.to_owned(), ..Failed::default() };
        blame(&Env::default(), CudaVersion::new(12, 4), "k.cu".as_ref(), &failed)
            .map(|error| error.to_string())
    }

    #[test]
    fn what_only_a_large_build_or_another_machine_prints_is_explained() {
        let cases = [
            ("Killed\n# --error 0x89 --", "FATBIN_JOBS"),
            ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "FATBIN_JOBS"),
            ("LLVM ERROR: out of memory", "FATBIN_JOBS"),
            ("ptxas fatal   : Memory allocation failure", "FATBIN_JOBS"),
            ("k.fatbin.c:9:32: error: size of array 'fatbinData' is too large", "list fewer archs"),
            ("relocation truncated to fit: R_X86_64_PC32 against `.nv_fatbin'", "fewer archs"),
            (
                "unsupported GNU version! gcc versions later than 13 are not supported!",
                "NVCC_CCBIN=g++-13",
            ),
            (
                "bits/mathcalls.h(206): error: exception specification is incompatible with that of \"rsqrt\"",
                "glibc",
            ),
            (
                "gcc: fatal error: cannot execute 'cc1plus': execvp: No such file or directory",
                "install g++",
            ),
        ];
        for (output, advice) in cases {
            assert!(blamed(output).is_some_and(|text| text.contains(advice)), "{output}");
        }
    }

    #[test]
    fn words_in_a_quoted_source_line_blame_nothing() {
        assert_eq!(
            blamed("k.cu(3): error: identifier \"x\" is undefined\n  fail(x, \"out of memory\");"),
            None
        );
    }
}
