//! Finding launches of kernel instances that are never registered.
//!
//! For each kernel template, cudafe++ writes a generic wrapper that launches a null pointer, and cicc
//! writes a specialisation for each instance that it saw. We add a string to the generic wrapper as a
//! marker. It reaches the object, of any format, only if the host compiler uses that wrapper.

use std::collections::BTreeSet;

use memchr::memmem;

use crate::read::HostObject;

const WRAPPER: &[u8] = b"__wrapper__device_stub_";
const NULL_LAUNCH: &[u8] = b"::cudaLaunchKernel(0, 0, 0, 0, 0, 0);";
const MARKER: &str = "fatbin unregistered launch: ";

/// cudafe++'s output with the markers inserted. Line numbers stay the same.
pub(super) fn with_markers(host_code: &[u8]) -> Vec<u8> {
    let (mut marked, mut copied) = (Vec::with_capacity(host_code.len()), 0);
    for at in memmem::find_iter(host_code, NULL_LAUNCH) {
        let Some(wrapper) = memmem::rfind(&host_code[copied..at], WRAPPER) else { continue };
        let name = identifier(&host_code[copied + wrapper + WRAPPER.len()..]);
        let marker =
            format!(r#"const char *volatile __fatbin = "{MARKER}{name}"; (void)__fatbin; "#);
        marked.extend_from_slice(&host_code[copied..at]);
        marked.extend_from_slice(marker.as_bytes());
        copied = at;
    }
    marked.extend_from_slice(&host_code[copied..]);
    marked
}

/// The names of the kernel templates whose markers are in an object, or in marked host code.
pub(super) fn marked_launches(bytes: &[u8]) -> BTreeSet<String> {
    memmem::find_iter(bytes, MARKER).map(|at| identifier(&bytes[at + MARKER.len()..])).collect()
}

fn identifier(text: &[u8]) -> String {
    let name = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
    name.map(|&byte| char::from(byte)).collect()
}

/// Fails if marked host code defines a kernel template and has no marker, as the output of a new
/// toolkit might. An explicit specialisation needs no generic wrapper.
pub(super) fn check_markers(marked: &[u8]) -> Result<(), String> {
    let has = |text: &[u8]| memmem::find(marked, text).is_some();
    let has_template =
        has(NULL_LAUNCH) || (has(b"{__wrapper__device_stub_") && !has(b"__specialization_static"));
    if has_template && !has(MARKER.as_bytes()) {
        return Err(super::UNKNOWN_HOST_CODE.to_owned());
    }
    Ok(())
}

/// Whether an object that was compiled without markers could have used a generic wrapper, which
/// calls `cudaLaunchKernel`. From CUDA 12.9, a registered launch calls `__cudaLaunchKernel`
/// instead, so this is false for most correct objects.
pub(super) fn may_launch_null(object: &[u8]) -> bool {
    let is_launch = |name: &[u8]| {
        name.ends_with(b"cudaLaunchKernel") || name.ends_with(b"cudaLaunchKernel_ptsz")
    };
    HostObject::parse(object).is_none_or(|object| {
        object.undefined_symbols().any(|name| is_launch(name) && !name.starts_with(b"__cuda"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generic_wrapper_that_cannot_be_marked_is_reported() {
        let known = "template<int W> static void __wrapper__device_stub_k(int *&p) { ::cudaLaunchKernel(0, 0, 0, 0, 0, 0);}
            template<int W> void k(int *p) {__wrapper__device_stub_k<W>(p);return;}";
        let check = |text: &str| check_markers(&with_markers(text.as_bytes()));
        assert_eq!(Vec::from_iter(marked_launches(&with_markers(known.as_bytes()))), ["k"]);
        assert!(check(known).is_ok() && check("void k(int *p);").is_ok());
        assert!(check(&known.replace("cudaLaunchKernel", "cudaLaunch")).is_err());
        assert!(check(&known.replace("__wrapper__", "__generic__")).is_err());
    }
}
