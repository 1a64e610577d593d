//! Properties that hold however a file is cut or changed.

use super::*;
use crate::read::{device_links, looks_like_binary, thin_members};

fn samples() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let images = [
        "cuda12.4_s90+p90.compress-all.fatbin",
        "cuda13.5_s90+p90.compress-all.fatbin",
        "cuda13.5_s90a.fatbin",
        "cuda12.4_s90.cubin",
        "cuda13.5_s100f.cubin",
        "cuda12.4_p80.ptx",
    ];
    let fixtures = [
        "groups.size.fatbin",
        "groups.speed.fatbin",
        "aarch64.o",
        "aarch64.so",
        "links.a",
        "links.lld.so",
        "windows.obj",
        "windows.big.obj",
        "windows.dll",
        "windows.lib",
    ];
    let images = images.into_iter().map(|name| (name, image(name)));
    images.chain(fixtures.into_iter().map(|name| (name, fixture(name))))
}

/// SplitMix64, so that a failure can be repeated.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }
}

/// Asks everything that can be asked, and stops at the first refusal.
fn read_all(bytes: &[u8]) -> Result<()> {
    looks_like_binary(bytes);
    thin_members(bytes)?;
    let found = containers(bytes)?;
    device_links(&found);
    for container in &found {
        for index in 0..container.sizes().len() {
            container.ptxas_options(index);
            container.toolkit(index)?;
            container.open(index)?;
        }
    }
    Ok(())
}

/// A file with no containers, or only empty ones, covers no GPU. So a truncation that leaves such a
/// file is harmless too.
#[test]
fn a_truncated_file_is_refused_or_has_no_code() {
    for (name, bytes) in samples() {
        // Try every length, except for the one large file, where that would take seconds.
        let step = if name == "links.a" { 13 } else { 1 };
        // Trailing line ends carry nothing, in PTX or as an archive's padding.
        for len in (0..bytes.trim_ascii_end().len()).step_by(step) {
            match containers(&bytes[..len]) {
                Ok(found) => {
                    let empty = found
                        .iter()
                        .all(|container| container.definition().unwrap() == Definition::Nothing);
                    assert!(empty, "{name} cut to {len} bytes: {found:?}");
                }
                refused => _ = refusal(refused),
            }
        }
    }
}

#[test]
fn changed_bytes_are_read_or_refused_but_never_panic() {
    let stripped = ("no sections", without_section_headers(fixture("aarch64.so")));
    let mut random = Random(1);
    for (name, bytes) in samples().chain([stripped, ("thin.a", fixture("thin.a"))]) {
        let mut refused = 0;
        for _ in 0..500 {
            let mut changed = bytes.clone();
            for _ in 0..=random.below(4) {
                // Favour the start of the file, where the headers are. Fields of all ones provoke
                // overflows.
                let reach = [bytes.len(), bytes.len().min(256)][random.below(2)];
                let value = [0, 0xff, random.below(256) as u8][random.below(3)];
                let run = changed[random.below(reach)..].iter_mut().take(1 << random.below(4));
                run.for_each(|byte| *byte = value);
            }
            if let failed @ Err(_) = read_all(&changed) {
                refusal(failed);
                refused += 1;
            }
        }
        assert!(refused > 0, "{name}");
    }
}

#[test]
fn no_changed_byte_of_a_host_file_hides_a_registered_container() {
    for name in ["aarch64.o", "aarch64.so", "windows.obj", "windows.dll"] {
        let bytes = fixture(name);
        let found = containers(&bytes).unwrap();
        for at in 0..bytes.len() {
            let changed = patched(bytes.clone(), at, &[!bytes[at]]);
            let Ok(left) = containers(&changed) else { continue };
            for registered in found.iter().filter(|container| container.registered) {
                let kept = left.iter().any(|container| container.offset == registered.offset);
                assert!(kept, "{name} changed at {at:#x} loses {registered:?}");
            }
        }
    }
}
