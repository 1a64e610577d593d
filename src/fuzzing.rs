//! What the fuzz targets in fuzz/ run. Each takes any bytes, and panics only if a rule is broken.
//! The tests run them on the seeds, and on inputs that once found a fault.

use crate::arch::{Arch, ArchEntry, Capability, CudaVersion, parse_gpu, split_list};
pub use crate::cli::fuzzing::archive;
use crate::coverage::{Deployment, Load, load};
use crate::error::{Origin, Result};
use crate::plan::{Abilities, PackagePlan, Request};
use crate::record::Record;
use crate::toolkit::Requirement;
use crate::{compile, coverage, gpu, read, toolkit};

/// An error must name a fix, and whatever it quotes must not be able to pose as a line of its own.
pub(crate) fn accepted<T>(result: Result<T>) -> Option<T> {
    let text = match result {
        Ok(value) => return Some(value),
        Err(error) => error.to_string(),
    };
    assert!(text.contains("\n  help: "), "{text}");
    assert!(text.split('\n').skip(1).all(|line| line.starts_with("  ")), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text}");
    None
}

/// Any file, through the reader and the coverage function.
pub fn reader(bytes: &[u8]) {
    accepted(read::thin_members(bytes));
    accepted(read::HostInfo::of(bytes));
    accepted(read::Binary::in_memory("x".into(), vec![(None, bytes.to_vec())]).imports(|_| true));
    accepted(Record::parse(&String::from_utf8_lossy(bytes)));
    let Some(containers) = accepted(read::containers(bytes)) else { return };
    read::device_links(&containers);
    for container in &containers {
        assert_eq!(
            bytes.get(container.offset..container.offset + container.bytes.len()),
            Some(container.bytes)
        );
        accepted(container.definition());
        let mut images = container.images();
        assert_eq!(container.sizes().len(), images.len());
        for (index, image) in images.iter_mut().enumerate().take(8) {
            container.ptxas_options(index);
            accepted(container.glance(index));
            if let Some(contents) = accepted(container.open(index)) {
                *image = contents.image;
                for symbol in image.symbols() {
                    coverage::signature_hashes(symbol);
                }
            }
        }
        let driver = CudaVersion::new(13, 0);
        for gpu in Capability::known() {
            if let Load::Runs { image, needs } = load(&images, Deployment::new(gpu, Some(driver))) {
                assert!(
                    needs <= driver
                        && images[image].kind.arch().is_some_and(|arch| arch.ptx_fits(gpu))
                );
            }
        }
    }
}

/// An arch list, through the plan; and the same text as a GPU, a driver and a toolkit requirement.
pub fn archs(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(gpu) = accepted(parse_gpu(&text)) {
        assert_eq!(parse_gpu(&gpu.to_string()).ok(), Some(gpu));
    }
    accepted(CudaVersion::parse(&text));
    accepted(Requirement::parse(&text));

    let entries: Vec<ArchEntry> =
        split_list(&text).filter_map(|token| accepted(ArchEntry::parse(token))).collect();
    for &arch in entries.iter().flat_map(ArchEntry::archs) {
        for spelling in [arch.to_string(), arch.dotted(), format!("SM_{arch}")] {
            assert_eq!(
                ArchEntry::parse(&spelling).ok().as_ref().map(ArchEntry::archs),
                Some(&[arch][..])
            );
        }
    }
    let targets =
        "50 60 75 80 86 87 89 90 90a 100 100a 100f 101 101f 103 103a 120 120a 120f 121 121f";
    let targets = split_list(targets).filter_map(Arch::from_name).collect();
    let toolkit = Abilities { release: CudaVersion::new(12, 9), targets, identity: String::new() };
    let archs = entries.into_iter().map(|entry| Origin::BuildScript.of(entry)).collect();
    if let Some(plan) = accepted(PackagePlan::resolve(
        &Request { archs, ..Request::default() },
        &toolkit,
        &[],
        bytes.len().is_multiple_of(2),
    )) {
        assert!(plan.targets.archs().all(|arch| toolkit.targets.contains(&arch)));
        assert!(plan.check_required(&[plan.whole("unit")]).is_ok());
    }
}

/// Anything that nvcc might print.
pub fn nvcc(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    toolkit::parse::version(&text);
    compile::parse_compiler_output(&text);
    for arch in toolkit::parse::targets_in_help(&text)
        .into_iter()
        .chain(toolkit::parse::targets_in_list(&text))
    {
        assert!(text.contains(&format!("sm_{arch}")));
    }
}

/// Anything that nvidia-smi might print.
pub fn smi(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let machine = gpu::smi::parse_gpus(&text);
    assert!(machine.gpus.len() <= text.lines().count());
    assert!(machine.gpus.iter().all(|gpu| text.contains(&gpu.capability.to_string())));
    assert!(
        gpu::smi::parse_driver(&text).is_none_or(|driver| text.contains(&driver.major.to_string()))
    );
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    fn replay(folder: &str, target: fn(&[u8])) {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        let inputs: Vec<Vec<u8>> =
            entries.filter_map(|entry| fs::read(entry.unwrap().path()).ok()).collect();
        assert!(!inputs.is_empty(), "{folder}");
        inputs.iter().for_each(|input| target(input));
    }

    #[test]
    fn no_seed_or_finding_breaks_a_rule() {
        replay("tests/data/driver-truth/images", super::reader);
        replay("tests/data/read", super::reader);
        replay("tests/data/fuzz-seeds/reader", super::reader);
        replay("tests/data/fuzz-seeds/archive", super::archive);
        replay("tests/data/fuzz-seeds/archs", super::archs);
        replay("tests/data/fuzz-seeds/nvcc", super::nvcc);
        replay("tests/data/fuzz-seeds/smi", super::smi);
    }
}
