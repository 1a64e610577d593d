//! The names of GPUs, against the list in the README of NVIDIA's open kernel modules.

use std::collections::BTreeSet;
use std::fs;
use std::ops::RangeInclusive;

use crate::support::{Outcome, cli, command};
use crate::{image, json};

const README: &str =
    "https://raw.githubusercontent.com/NVIDIA/open-gpu-kernel-modules/main/README.md";

/// The PCI device ids of each generation's chips.
const GENERATIONS: [(RangeInclusive<u16>, &str); 12] = [
    (0x1e00..=0x1fff, "7.5"),
    (0x2080..=0x20ff, "8.0"),
    (0x2180..=0x21ff, "7.5"),
    (0x2200..=0x22ff, "8.6"),
    (0x2300..=0x237f, "9.0"),
    (0x2400..=0x25ff, "8.6"),
    (0x2680..=0x28ff, "8.9"),
    (0x2900..=0x29ff, "10.0"),
    (0x2b80..=0x2dff, "12.0"),
    (0x2e00..=0x2e7f, "12.1"),
    (0x2f00..=0x2f7f, "12.0"),
    (0x3180..=0x31ff, "10.3"),
];

/// FATBIN_TEST_GPU_LIST may name a copy of the README, such as the one in Debian's package
/// nvidia-open-kernel-dkms.
#[test]
#[ignore = "downloads"]
#[allow(clippy::disallowed_methods)]
fn each_product_name_has_the_capability_of_its_pci_id() {
    let readme = match std::env::var_os("FATBIN_TEST_GPU_LIST") {
        Some(path) => fs::read_to_string(path).unwrap(),
        None => Outcome::of(command("curl").args(["-fsSL", README])).succeeds().stdout,
    };
    let mut products = BTreeSet::new();
    for line in readme.lines() {
        if let ["", name, ids, ""] = Vec::from_iter(line.split('|').map(str::trim))[..]
            && let Some(Ok(id)) = ids.get(..4).map(|id| u16::from_str_radix(id, 16))
        {
            let generation = GENERATIONS.iter().find(|(ids, _)| ids.contains(&id));
            products.insert((name, generation.map_or("an unknown chip", |(_, gpu)| gpu)));
        }
    }
    assert!(products.len() > 100, "the list has only {} products", products.len());

    let mut wrong = Vec::new();
    for (name, expected) in products {
        let mut verify = cli();
        verify.args(["verify", "--json", "--gpu", name]).arg(image("cuda12.4_s90.fatbin"));
        let outcome = Outcome::of(&mut verify);
        if outcome.code == Some(2) {
            wrong.push(format!("{name} is {expected}, and is refused"));
        } else if json(&outcome)["files"][0]["gpus"][0]["gpu"] != expected {
            wrong.push(format!("{name} is {expected}, and is read as another capability"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
