//! A folder in which to make up libraries, archives and environments.

use std::fs;
use std::path::PathBuf;

use crate::image;
use crate::support::{Outcome, cli, command};

pub struct Scratch(tempfile::TempDir);

/// One container with the images of several files: `"s75 s80"`, from CUDA 12.9 unless a name starts
/// with its release, as `13.0_s80` does.
pub fn container(names: &str) -> Vec<u8> {
    let read = |name: &str| {
        let release = if name.contains('_') { "" } else { "12.9_" };
        fs::read(image(&format!("cuda{release}{name}.fatbin"))).unwrap()
    };
    let entries: Vec<u8> = names.split(' ').flat_map(|name| read(name).split_off(16)).collect();
    [&read("s80")[..8], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

/// C source that embeds a build record with these lines, as the linker does for a package of ours.
pub fn embedded_record(lines: &str) -> String {
    let record = format!("fatbin-record 2\npackage p\nunit kernels\n{lines}end\n");
    format!("const char record[] = \"\\0\" {record:?};\n")
}

/// A bare file of the driver-truth set, whose kernel `probe` gets another name of five letters.
pub fn bare(name: &str, kernel: &str) -> Vec<u8> {
    renamed(fs::read(image(name)).unwrap(), kernel)
}

/// Uncompressed images, whose kernel `probe` gets another name of five letters.
pub fn renamed(mut bytes: Vec<u8>, kernel: &str) -> Vec<u8> {
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"probe") {
            bytes[at..at + 5].copy_from_slice(kernel.as_bytes());
        }
    }
    bytes
}

impl Scratch {
    pub fn new() -> Self {
        Scratch(tempfile::tempdir().unwrap())
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.at(name).parent().unwrap()).unwrap();
        fs::write(self.at(name), bytes).unwrap();
        self
    }

    /// A file of containers, each as [`container`] takes it.
    pub fn fatbin(&self, name: &str, containers: &[&str]) -> &Self {
        self.write(name, containers.iter().flat_map(|names| container(names)).collect::<Vec<_>>())
    }

    /// A shared library that holds `data` in a section. `flags` go to the linker.
    pub fn library(&self, name: &str, section: &str, data: &[u8], flags: &str) -> &Self {
        self.write(name, "").write("data", data);
        self.write("data.s", format!(".section {section},\"a\"\n.incbin \"data\"\n"));
        self.sh(&format!("cc -shared -nostdlib data.s -o {name} {flags} && rm data data.s"))
    }

    /// A program or, with `-shared` in `flags`, a library, from C source and with SASS for GPU 9.0.
    pub fn with_kernel(&self, name: &str, source: &str, flags: &str) -> &Self {
        let data = r#"asm(".pushsection .nv_fatbin,\"a\"\n.incbin \"data\"\n.popsection");"#;
        self.write("data", container("s90")).compile(name, &format!("{data}\n{source}"), flags);
        self.sh("rm data")
    }

    /// Like [`Scratch::with_kernel`], with no device code. It needs every library that `flags` name.
    pub fn compile(&self, name: &str, source: &str, flags: &str) -> &Self {
        self.write(name, "").write("source.c", source);
        self.sh(&format!(
            "cc -w -fPIC source.c -o {name} -Wl,--no-as-needed {flags} && rm source.c"
        ))
    }

    /// A stand-in for a shared library, whose SONAME is the name of its file.
    pub fn stand_in(&self, name: &str, source: &str, flags: &str) -> &Self {
        let soname = name.rsplit('/').next().unwrap();
        self.compile(name, source, &format!("-shared -Wl,-soname,{soname} {flags}"))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> &Self {
        Outcome::of(command("sh").args(["-ec", script]).current_dir(self.at(""))).succeeds();
        self
    }

    pub fn cli(&self, words: &str) -> Outcome {
        Outcome::of(cli().args(words.split(' ')).current_dir(self.at("")))
    }
}

/// Each file of a JSON report, as "x.whl!a.so sass none".
#[track_caller]
pub fn files(outcome: &Outcome) -> Vec<String> {
    let report = crate::json(outcome);
    let line = |file: &serde_json::Value| {
        let verdicts = file["gpus"].as_array().unwrap().iter().map(|row| &row["verdict"]);
        let words = [&file["path"]].into_iter().chain(verdicts).map(|it| it.as_str().unwrap());
        words.collect::<Vec<_>>().join(" ")
    };
    report["files"].as_array().unwrap().iter().map(line).collect()
}
