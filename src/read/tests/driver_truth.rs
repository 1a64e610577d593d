//! Reader and coverage together must predict what a real driver did.

use std::fs;

use super::{data, image};
use crate::arch::{Capability, CudaVersion, Image, Variant};
use crate::coverage::{ContainerInfo, Deployment, Program};
use crate::read::containers;

#[test]
fn every_load_on_a_real_gpu_is_predicted() {
    let deployment = Deployment::new(Capability::of(90), Some(CudaVersion::new(13, 0)));
    let table = fs::read_to_string(data("driver-truth/results.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), fs::read_dir(data("driver-truth/images")).unwrap().count());
    for row in rows {
        let [file, code, _, ran] = row[..] else { panic!("{row:?}") };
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
        program.require_kernel(&mut judgement, &glob::Pattern::new("probe").unwrap());
        match judgement.fault.as_ref().map(|fault| fault.cause.error().expect(file)) {
            None => {
                let image = judgement.runs().unwrap().image;
                let arch = image.arch().unwrap();
                let mut value = arch.capability.number() * 10;
                value += u32::from(arch.variant == Variant::Specific);
                // The probe reports the PTX that it was compiled from, not its SASS.
                if file.contains("s90from80") {
                    assert_eq!(image.to_string(), "sm_90", "{file}");
                    value = 800;
                }
                assert_eq!(("0", value.to_string().as_str()), (code, ran), "{file}");
            }
            // The driver has another number for 11.8's LTO IR than for that of later toolkits.
            Some(_) if file == "cuda11.8_l90.fatbin" => assert_ne!(code, "0"),
            Some(error) => assert_eq!(error.to_string(), code, "{file}"),
        }
    }
}
