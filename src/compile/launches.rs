//! Finding launches of kernel instances that are never registered.
//!
//! For each kernel template, cudafe++ writes a generic wrapper that launches a null pointer, and cicc
//! writes a specialisation for each instance that it saw. We add a marker to the generic wrapper. It
//! reaches the object only if the host compiler uses that wrapper, and the linker discards it.

use std::collections::BTreeSet;

use memchr::memmem;

const WRAPPER: &[u8] = b"__wrapper__device_stub_";
const NULL_LAUNCH: &[u8] = b"::cudaLaunchKernel(0, 0, 0, 0, 0, 0);";
const MARKER: &str = "fatbin unregistered launch: ";

/// cudafe++'s output with the markers. No line moves.
pub(super) fn with_markers(host_code: &[u8]) -> Vec<u8> {
    let (mut marked, mut copied) = (Vec::with_capacity(host_code.len()), 0);
    for at in memmem::find_iter(host_code, NULL_LAUNCH) {
        let Some(wrapper) = memmem::rfind(&host_code[copied..at], WRAPPER) else { continue };
        let name = host_code[copied + wrapper + WRAPPER.len()..].iter();
        let name: String = name
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
            .map(|&byte| char::from(byte))
            .collect();
        let marker = format!(
            r#"__asm__(".pushsection .fatbin.launches,\"e\"\n.asciz \"{MARKER}{name}\"\n.popsection"); "#
        );
        marked.extend_from_slice(&host_code[copied..at]);
        marked.extend_from_slice(marker.as_bytes());
        copied = at;
    }
    marked.extend_from_slice(&host_code[copied..]);
    marked
}

/// The names of the kernel templates whose markers are in an object.
pub(super) fn marked_launches(object: &[u8]) -> BTreeSet<String> {
    let names = crate::read::section_of(object, ".fatbin.launches").split(|&byte| byte == 0);
    names
        .filter_map(|text| Some(str::from_utf8(text).ok()?.strip_prefix(MARKER)?.to_owned()))
        .collect()
}
