use super::container::READS_GROUPS;
use super::*;
use crate::arch::{Arch, Capability, CudaVersion, Image, ImageKind, Storage};

const CUDA_12_9: CudaVersion = CudaVersion::new(12, 9);

/// `"s80 p80"` is SASS and PTX for 80.
fn images(names: &str, toolkit: CudaVersion) -> Vec<Image> {
    let image = |name: &str| match name.split_at(1) {
        ("s", arch) => Image::sass(Arch::of(arch), toolkit),
        (_, arch) => Image::ptx(Arch::of(arch), toolkit),
    };
    names.split(' ').map(image).collect()
}

fn on(images: &[Image], gpu: u32, driver: &str) -> Load {
    load(images, Deployment::new(Capability::of(gpu), CudaVersion::parse(driver).ok()))
}

#[test]
fn agrees_with_the_toolchain_apart_from_the_jetson_rule() {
    let table = include_str!("../../tests/data/driver-truth/toolchain-compat.tsv");
    let gpus = [75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121];
    let mut doubts = Vec::new();
    for row in table.lines().skip(1) {
        let [kind, arch, runs_on] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let images = images(&format!("{}{arch}", &kind[..1]), CudaVersion::new(13, 5));
        for gpu in gpus {
            let accepted = runs_on.split(' ').any(|listed| listed == gpu.to_string());
            match on(&images, gpu, "any") {
                Load::Unknown(Cause::CrossesToJetson(_), _) if accepted => {
                    doubts.push(format!("{kind} {arch} on {gpu}"))
                }
                verdict => assert_eq!(verdict.runs(), accepted, "{kind} {arch} on {gpu}"),
            }
        }
    }
    assert_eq!(table.lines().count(), 53);
    assert_eq!(doubts, ["sass 80 on 87", "sass 86 on 87"]);
}

#[test]
fn ptx_does_not_cover_older_gpus() {
    assert_eq!(
        on(&images("s80 s120 p120", CUDA_12_9), 90, "13.0"),
        Load::Fails(Cause::NoImage, None)
    );
}

#[test]
fn sass_needs_its_toolkits_major_version_and_ptx_the_minor_too() {
    let built = images("s80 p80", CUDA_12_9);
    assert_eq!(on(&built, 86, "12.0"), Load::Runs { image: 0, needs: CudaVersion::new(12, 0) });
    assert!(!on(&built, 86, "11.8").runs());
    let too_old = Cause::DriverTooOld { image: built[1].kind, grouped: false, needs: CUDA_12_9 };
    assert_eq!(on(&built, 90, "12.8"), Load::Fails(too_old, Some(1)));
    assert_eq!(on(&built, 90, "any"), Load::Runs { image: 1, needs: CUDA_12_9 });
}

#[test]
fn zstd_needs_a_12_4_driver() {
    let built = [Image { storage: Storage::Zstd, ..Image::sass(Arch::of("80"), CUDA_12_9) }];
    assert!(!on(&built, 80, "12.2").runs());
    assert!(on(&built, 80, "12.4").runs());
}

#[test]
fn a_jetson_needs_its_own_sass_or_ptx() {
    assert!(matches!(on(&images("s80", CUDA_12_9), 87, "12.9"), Load::Unknown(..)));
    assert!(matches!(on(&images("s80 p80", CUDA_12_9), 87, "12.6"), Load::Unknown(..)));
    assert_eq!(on(&images("s80 p80", CUDA_12_9), 87, "12.9").image(), Some(1));
    assert!(on(&images("s87", CUDA_12_9), 87, "12.6").runs());
}

#[test]
fn a_jetsons_sass_covers_no_desktop_gpu_unless_the_toolchain_says_so() {
    assert!(matches!(on(&images("s72", CUDA_12_9), 75, "12.9"), Load::Unknown(..)));
    assert!(matches!(on(&images("s87", CudaVersion::new(13, 0)), 89, "13.0"), Load::Unknown(..)));
    assert!(on(&images("s87", CudaVersion::new(13, 5)), 89, "13.0").runs());

    let both = images("s80 s87", CUDA_12_9);
    assert_eq!(on(&both, 89, "12.9").image(), Some(0));
}

/// The verdict on one container, if the GPU must get `kernel`.
fn with_kernel(images: &[Image], gpu: u32, kernel: &str) -> Verdict {
    let linkage = crate::arch::Linkage::Whole;
    let container = ContainerInfo::new(String::new(), linkage, images.to_vec(), false);
    let program = Program::new(vec![container], Vec::new());
    let mut judgement = program.judge(Deployment::new(Capability::of(gpu), None));
    program.require_kernel(&mut judgement, &kernel.parse().unwrap());
    judgement.verdict
}

#[test]
fn a_kernel_must_be_in_every_image_that_the_driver_might_choose() {
    let kernel = |symbol| crate::arch::Kernel::new(symbol, crate::arch::Body::Unknown);
    let mut both = images("s80 s87", CUDA_12_9);
    both[0].kernels = Some(vec![kernel("old"), kernel("shared")]);
    both[1].kernels = Some(vec![kernel("new"), kernel("shared")]);
    assert_eq!(with_kernel(&both, 89, "old"), Verdict::Unknown);
    assert_eq!(with_kernel(&both, 89, "new"), Verdict::Nothing);
    assert_eq!(with_kernel(&both, 89, "shared"), Verdict::Runs(Way::Sass));
    assert!(!with_kernel(&images("s90", CUDA_12_9), 90, "unread").is_covered());
}

#[test]
fn thors_old_number_covers_neither_its_new_one_nor_its_old_family() {
    assert!(matches!(on(&images("s101", CUDA_12_9), 110, "13.0"), Load::Unknown(..)));
    assert!(!on(&images("s101 p101f", CUDA_12_9), 103, "13.0").runs());
    assert!(!on(&images("p100f", CUDA_12_9), 101, "12.9").runs());
}

#[test]
fn groups_are_read_from_the_13_2_driver_on() {
    let built = [Image { grouped: true, ..Image::sass(Arch::of("90"), CudaVersion::new(13, 5)) }];
    assert!(matches!(on(&built, 90, "13.0"), Load::Fails(cause, _) if cause.error() == Some(209)));
    assert!(!on(&built, 90, "13.1").runs() && on(&built, 90, "13.2").runs());
    assert_eq!(on(&built, 90, "any"), Load::Runs { image: 0, needs: READS_GROUPS });
}

#[test]
fn what_cannot_be_read_is_never_covered() {
    assert!(matches!(on(&[Image::new(ImageKind::Unknown(7))], 90, "13.0"), Load::Unknown(..)));
    assert!(matches!(
        on(&[Image::new(ImageKind::Sass(Arch::of("90")))], 90, "13.0"),
        Load::Unknown(..)
    ));
}

#[test]
fn a_gpu_runs_nothing_before_its_first_driver_or_after_its_last() {
    let unsupported = Load::Fails(Cause::GpuUnsupported, Some(0));
    assert_eq!(on(&images("s70", CUDA_12_9), 70, "13.2"), unsupported);
    assert!(on(&images("s70", CUDA_12_9), 70, "13.0").runs());
    assert_eq!(on(&images("p90", CudaVersion::new(12, 4)), 120, "12.4"), unsupported);
    assert!(!on(&images("s53", CudaVersion::new(12, 4)), 53, "any").runs());
    assert!(!on(&images("p35", CudaVersion::new(11, 8)), 37, "any").runs());
    assert!(on(&images("s35", CudaVersion::new(11, 8)), 37, "any").runs());
}
