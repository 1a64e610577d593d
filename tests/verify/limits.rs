//! Files that ask for too much are refused by a process that has little memory and time.

use std::fs;
use std::path::Path;

use crate::image;
use crate::support::{Outcome, command};

const CONTAINER_HEADER: usize = 16;

/// With 256 MiB of data and 20 CPU seconds. Past either, the kernel ends the command.
fn refused(file: &Path, cause: &str) {
    for args in ["verify --gpu 9.0", "inspect --kernels"] {
        let mut capped = command("sh");
        capped.args(["-c", "ulimit -d 262144 && ulimit -t 20 && exec \"$@\"", "sh"]);
        capped.arg(env!("CARGO_BIN_EXE_cargo-fatbin")).args(args.split(' ')).arg(file);
        Outcome::of(&mut capped).exits(2).says("error[binary-invalid]").says(cause);
    }
}

fn refused_bytes(bytes: &[u8], cause: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    refused(file.path(), cause);
}

fn container(entries: &[u8]) -> Vec<u8> {
    let real = fs::read(image("cuda13.0_p90.fatbin")).unwrap();
    [&real[..8], &(entries.len() as u64).to_le_bytes(), entries].concat()
}

/// An entry whose zstd frame yields 4 GiB of spaces, and whose header says `claimed`.
fn bomb(claimed: u64) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
    for is_last in (1..=1 << 15).map(|block| block == 1 << 15) {
        let repeat_128_kib: u32 = 1 << 17 << 3 | 1 << 1;
        frame.extend(&(repeat_128_kib | u32::from(is_last)).to_le_bytes()[..3]);
        frame.push(b' ');
    }
    let real = fs::read(image("cuda13.0_p90.fatbin")).unwrap().split_off(CONTAINER_HEADER);
    let mut header = real[..usize::from(real[4])].to_vec();
    header[16..20].copy_from_slice(&(frame.len() as u32).to_le_bytes());
    frame.resize(frame.len().next_multiple_of(8), 0);
    header[8..16].copy_from_slice(&(frame.len() as u64).to_le_bytes());
    header[56..64].copy_from_slice(&claimed.to_le_bytes());
    [header, frame].concat()
}

#[test]
fn a_payload_of_gigabytes_is_not_unpacked_whatever_its_header_says() {
    refused_bytes(&container(&bomb(1 << 32)), "more than 1073741824 bytes in one image");
    refused_bytes(&container(&bomb(1 << 20)), "invalid zstd data");
}

#[test]
fn a_false_size_does_not_pass_a_file_off_as_too_large_to_check() {
    refused_bytes(&container(&bomb(65 << 20)), "invalid zstd data");
}

#[test]
fn too_many_containers_or_images_are_refused() {
    refused_bytes(&container(&[]).repeat(2_000_000), "more than 262144 containers");
    let entry = fs::read(image("cuda13.0_p90.fatbin")).unwrap().split_off(CONTAINER_HEADER);
    refused_bytes(&container(&entry.repeat(5000)), "more than 4096 images");
}

#[test]
fn archives_that_nest_too_deep_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut inner = image("cuda13.0_p90.fatbin");
    for depth in 0..20 {
        let outer = folder.path().join(format!("{depth}.a"));
        Outcome::of(command("ar").arg("rcS").arg(&outer).arg(&inner)).succeeds();
        inner = outer;
    }
    refused(&inner, "more than 4 archives");
}
