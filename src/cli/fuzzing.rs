//! The fuzz targets for the formats that only the command reads.

use std::io::Write;
use std::path::Path;

use super::installed::InstalledPackages;
use super::policy::{Place, Policy};
use super::scan::ScannedFile;
use super::unpack::each_member;
use crate::fuzzing::accepted;

/// Reads arbitrary bytes as an archive, which covers zips, tars, compression and container images,
/// and as each of the text formats in [`lists`].
pub fn archive(bytes: &[u8]) {
    lists(bytes);
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(&with_tar_checksums(bytes)).expect("room for the input");
    each_member("x.conda", &file, &mut |member| {
        assert!(member.path().starts_with("x.conda"), "{}", member.path());
        match member {
            ScannedFile::Binary(input) => drop(accepted(input.binary)),
            ScannedFile::Image(image) => drop(image.resolve("lib/a.so", |_| false)),
            ScannedFile::HardLink(..) | ScannedFile::Skipped(..) => {}
            ScannedFile::FileList(path, list) => {
                InstalledPackages::default().add_list(&path, &list)
            }
        }
    });
}

/// A changed tar header fails its checksum, which would keep the fuzzer from names, links and sizes.
fn with_tar_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for block in bytes.chunks_exact_mut(512) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        if header.as_ustar().is_some() || header.as_gnu().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    bytes
}

/// Reads arbitrary bytes as a policy, a RECORD and a conda-meta file.
fn lists(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(policy) = accepted(Policy::parse(Path::new("policy.toml"), &text)) {
        assert!(policy.exceptions.iter().all(|exception| !exception.reason.is_empty()));
        for files in policy.exceptions.iter().map(|it| &it.files).chain(&policy.any_of) {
            files.matches(&Place::of("dist".as_ref(), "dist/x.whl!lib/a.so"));
        }
    }
    let mut packages = InstalledPackages::default();
    packages.add_list("x.whl!x-1.dist-info/RECORD", bytes);
    packages.add_list("env/conda-meta/x.json", bytes);
}
