//! The reader against real images, and against host files that are built around them.
//!
//! tests/data/read/make.sh makes the files that need a CUDA toolkit or a linker.

mod archives;
mod damage;
mod driver_truth;
mod hosts;
mod images;
mod limits;
mod ptx;

use std::fs;
use std::path::{Path, PathBuf};

use super::{Container, Definition, containers};
use crate::error::Result;

/// Where the first entry's header starts in a container.
const ENTRY: usize = 16;

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

/// One of the files that were loaded on a real GPU.
fn image(name: &str) -> Vec<u8> {
    fs::read(data("driver-truth/images").join(name)).unwrap()
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(data("read").join(name)).unwrap()
}

fn only(bytes: &[u8]) -> Container<'_> {
    let [container] = containers(bytes).unwrap().try_into().unwrap();
    container
}

/// Such as `sm_80 compute_80`.
fn names(container: &Container<'_>) -> String {
    container.images().iter().map(|image| image.kind.to_string()).collect::<Vec<_>>().join(" ")
}

fn listed(bytes: &[u8]) -> Vec<String> {
    containers(bytes).unwrap().iter().map(names).collect()
}

fn patched(mut bytes: Vec<u8>, at: usize, new: &[u8]) -> Vec<u8> {
    bytes[at..at + new.len()].copy_from_slice(new);
    bytes
}

fn position(bytes: &[u8], wanted: &[u8]) -> usize {
    memchr::memmem::find(bytes, wanted).unwrap()
}

fn container_of(entries: &[u8]) -> Vec<u8> {
    [&super::entry::MAGIC[..], &(entries.len() as u64).to_le_bytes(), entries].concat()
}

/// An archive without an index.
fn archive(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = b"!<arch>\n".to_vec();
    for (name, data) in members {
        bytes.extend(format!("{:<48}{:<10}`\n", format!("{name}/"), data.len()).bytes());
        bytes.extend(*data);
        bytes.resize(bytes.len().next_multiple_of(2), b'\n');
    }
    bytes
}

/// As `sstrip` leaves an ELF file.
fn without_section_headers(elf: Vec<u8>) -> Vec<u8> {
    patched(patched(elf, 0x28, &[0; 8]), 0x3c, &[0; 4])
}

/// The text of a refusal, which must give a place and a fix.
#[track_caller]
fn refusal<T>(result: Result<T>) -> String {
    let text = result.err().expect("the input was accepted").to_string();
    assert!(text.starts_with("error[binary-invalid]"), "{text}");
    assert!(text.contains("at offset 0x") && text.contains("\n  help: "), "{text}");
    text
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, why: &str) {
    let text = refusal(result);
    assert!(text.contains(why), "{text}");
}
