//! Reader and coverage together must predict what a real driver did.

use std::fs;

use super::{data, image};
use crate::arch::{Capability, CudaVersion, Image, Variant};
use crate::coverage::{ContainerInfo, Deployment, JitSettings, Program};
use crate::read::containers;

fn rows(table: &str) -> Vec<Vec<String>> {
    let table = fs::read_to_string(data(&format!("driver-truth/{table}"))).unwrap();
    table.lines().skip(1).map(|row| row.split('\t').map(str::to_owned).collect()).collect()
}

fn h200(driver: &str) -> Deployment {
    Deployment::new(Capability::of(90), Some(CudaVersion::parse(driver).unwrap()))
}

#[test]
fn every_load_on_a_real_gpu_is_predicted() {
    let rows = rows("results.tsv");
    assert_eq!(rows.len(), fs::read_dir(data("driver-truth/images")).unwrap().count());
    for row in rows {
        assert_predicted(&row[0], h200("13.0"), &row[1], &row[3]);
    }
}

#[test]
fn so_is_every_load_with_newer_drivers_and_with_the_jit_variables() {
    let rows = rows("other-drivers.tsv");
    assert_eq!(rows.len(), 4 * 201);
    for row in rows {
        let jit = JitSettings::read(|name| (name == row[2]).then(|| "1".into()));
        assert_predicted(&row[0], Deployment { jit, ..h200(&row[1]) }, &row[3], &row[4]);
    }
}

#[test]
fn so_is_every_load_of_ptx_under_another_label() {
    let rows = rows("relabelled/results.tsv");
    assert_eq!(rows.len(), 4);
    for row in rows {
        assert_predicted(&format!("../relabelled/{}", row[0]), h200("13.0"), &row[1], &row[3]);
    }
}

/// `code` is the driver's error, and `ran` the `__CUDA_ARCH__` that the kernel reported.
fn assert_predicted(file: &str, deployment: Deployment, code: &str, ran: &str) {
    let bytes = image(file);
    let found = containers(&bytes).unwrap_or_else(|error| panic!("{file}: {error}"));
    let [container] = &found[..] else { panic!("{file}: {found:?}") };
    let open = |index| {
        let contents = container.open(index).unwrap_or_else(|error| panic!("{file}: {error}"));
        Image { rejected_by_ptxas: file.contains("bad-instruction"), ..contents.image }
    };
    let images: Vec<Image> = (0..container.images().len()).map(open).collect();
    let container = ContainerInfo::new(file.to_owned(), container.linkage, images, false);
    let program = Program::new(vec![container], Vec::new());
    let mut judgement = program.judge(deployment);
    program.require_kernel(&mut judgement, &"probe".parse().unwrap());
    match judgement.fault.as_ref().map(|fault| fault.cause.error().expect(file)) {
        None => {
            let image = judgement.runs().unwrap().image;
            let arch = image.unwrap().arch().unwrap();
            let mut value = arch.capability.number() * 10;
            value += u32::from(arch.variant == Variant::Specific);
            // The probe reports the PTX that it was compiled from, not its SASS.
            if file.contains("s90+p90.from-ptx75") || file.contains("_p90.from-ptx75") {
                value = 750;
            } else if file.contains("s90from80") {
                assert_eq!(image.unwrap().to_string(), "sm_90", "{file} on {deployment:?}");
                value = 800;
            }
            assert_eq!(("0", value.to_string().as_str()), (code, ran), "{file} on {deployment:?}");
        }
        // The driver has another number for 11.8's LTO IR than for that of later toolkits.
        Some(_) if file == "cuda11.8_l90.fatbin" => assert_ne!(code, "0"),
        Some(error) => assert_eq!(error.to_string(), code, "{file}"),
    }
}
