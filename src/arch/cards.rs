//! The names that GPUs are sold under.

use std::{collections::BTreeMap, sync::LazyLock};

use super::Capability;
use super::spelling;
use crate::error::{Code, Error, Result, listed};

/// The names of the cards of each capability. Reports show the familiar names, which come before
/// the `|`.
const CARDS: [(u32, &str); 22] = [
    (
        35,
        "K40 | K40m, K40c, K40s, K40t, K40st, K20, K20m, K20c, K20s, K20X, K20Xm, GTX 780, GTX Titan, GTX Titan Black",
    ),
    (37, "K80 |"),
    (
        50,
        "GTX 750 | M10, Quadro K620, Quadro K1200, Quadro K2200, 940MX, MX130, GTX 950M, GTX 960M",
    ),
    (
        52,
        "M60, GTX 980 | M4, M6, M40, GTX 950, GTX 960, GTX 970, GTX Titan X, Quadro M4000, Quadro M5000, Quadro M6000",
    ),
    (53, "Jetson Nano | Jetson TX1"),
    (60, "P100 | Quadro GP100"),
    (
        61,
        "P40, GTX 1080 | P4, GT 1030, GTX 1050, GTX 1060, GTX 1070, Titan Xp, Titan X Pascal, P6, MX150, MX250, Quadro P400, \
         Quadro P600, Quadro P620, Quadro P1000, Quadro P2000, Quadro P2200, Quadro P4000, Quadro P5000, Quadro P6000",
    ),
    (62, "Jetson TX2 |"),
    (70, "V100 | V100S, PG500, PG503, Titan V, Quadro GV100"),
    (72, "Jetson Xavier | Jetson AGX Xavier, Jetson Xavier NX"),
    (
        75,
        "T4, RTX 2080 | T4G, T10, T40, T400, T400E, Quadro T1000, Quadro T2000, CMP 30HX, CMP 40HX, CMP 50HX, T500, T550, T600, T1000, T1200, T2000, MX450, MX550, GTX 1630, GTX 1650, GTX 1660, RTX 2060, \
         RTX 2070, Titan RTX, Quadro RTX 3000, Quadro RTX 4000, Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000, \
         RTX 8000, DGX Display, EIZO Quadro MED-XN92, Matrox D-Series D2450, Matrox D-Series D2480",
    ),
    (80, "A100, A30 | A800, A100X, A30X, AX800, PG506, PG509, CMP 170HX"),
    (
        86,
        "A10, RTX 3090, RTX A6000 | A2, A10G, A10M, CMP 70HX, CMP 90HX, A16, A40, MX570, MX570 A, RTX 2050, RTX 3050, RTX 3060, RTX 3070, RTX 3080, \
         RTX A400, RTX A500, RTX A1000, RTX A2000, RTX A3000, RTX A4000, RTX A4000H, RTX A4500, RTX A5000, RTX A5500",
    ),
    (87, "Jetson Orin | Jetson AGX Orin, Jetson Orin NX, Jetson Orin Nano"),
    (
        89,
        "L4, L40S, RTX 4090 | L2, L20, L40, L40G, RTX 3050 A, RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 500 Ada, RTX 1000 Ada, \
         RTX 2000 Ada, RTX 2000E Ada, RTX 3000 Ada, RTX 3500 Ada, RTX 4000 Ada, RTX 4500 Ada, RTX 5000 Ada, RTX 5880 Ada, RTX 6000 Ada",
    ),
    (90, "H100, H200 | H20, H800, GH200"),
    (100, "B200 | B100, GB200, DRIVE P2021"),
    (103, "B300 | GB300"),
    (107, "VR NVL72 |"),
    (110, "Jetson Thor | Jetson AGX Thor, Jetson T4000, Jetson T5000"),
    (
        120,
        "RTX 5090, RTX PRO 6000 | RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX PRO 500, RTX PRO 1000, RTX PRO 2000, RTX PRO 3000, \
         RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, RTX PRO 5500, RTX 6000D",
    ),
    (121, "DGX Spark | GB10, RTX Spark, RTX Spark N1X"),
];

/// Words of a name that may be left out.
const BRANDS: [&str; 6] = ["grid", "drive", "nvidia", "geforce", "tesla", "jetson"];

/// Words that name a version of a card with the same capability.
const EDITIONS: &str = "ti super d laptop mobile gpu max q design with sff pcie oem generation blackwell server \
                        workstation edition nvgpu 3e ls embedded active ac pc dgxs fhhl cnx developer kit v2 ceo lhr \
                        lc h bfx dc shared collectors jhh special";

fn names() -> impl Iterator<Item = (&'static str, u32)> {
    CARDS.into_iter().flat_map(|(number, names)| {
        names
            .split([',', '|'])
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(move |name| (name, number))
    })
}

/// A name reduced to the part that decides the capability: "NVIDIA A100-SXM4-80GB" is "a100".
fn model(name: &str) -> String {
    reduce(name).0
}

/// A name's model, and whether a vGPU profile (`T4-16Q`, `A100-1-5CME`) or a board's number
/// (`PG506-232`) followed it.
fn reduce(name: &str) -> (String, bool) {
    let is_edition = |word: &str| {
        let is_memory = word
            .trim_end_matches('b')
            .strip_suffix('g')
            .is_some_and(|size| size.parse::<u32>().is_ok());
        is_memory
            || ["sxm", "hbm", "nvl"].iter().any(|start| word.starts_with(start))
            || EDITIONS.split(' ').any(|e| e == word)
    };
    let is_profile = |word: &str| {
        let series = word.trim_start_matches(|c: char| c.is_ascii_digit());
        (1..=3).contains(&(word.len() - series.len()))
            && ["", "a", "b", "b4", "c", "cme", "q"].contains(&series)
    };
    let lower = name.to_ascii_lowercase();
    // A count of cores starts a description: "RTX Spark N1X (6144-core Blackwell RTX GPU)".
    let described = lower.split_once("-core").and_then(|(start, _)| start.rsplit_once('('));
    let parts = described.map_or(&*lower, |(start, _)| start).split([' ', '(', ')']);
    let words = parts.flat_map(|part| part.split(['-', '_']).enumerate());
    let (mut model, mut has_profile) = (String::new(), false);
    for (hyphens_before, word) in words.take_while(|(_, word)| *word != "mig") {
        let has_number = model.contains(|c: char| c.is_ascii_digit());
        if has_number && hyphens_before > 0 && (is_profile(word) || word.starts_with("pg5")) {
            has_profile = true;
        } else if !BRANDS.contains(&word) && !is_edition(word) {
            model += word;
        }
    }
    (model.strip_suffix("ti").unwrap_or(&model).to_owned(), has_profile)
}

/// The card that a mistyped name probably means. Similar spelling is not enough, since a T1000 and
/// a P1000 are different generations. The model numbers must differ only in their zeros, and all
/// cards with that number must have the same capability.
fn likely_card(text: &str) -> Option<&'static str> {
    let numbers = |name: &str| -> Vec<String> {
        let words =
            name.split([' ', '-']).filter(|word| word.contains(|c: char| c.is_ascii_digit()));
        words.map(|word| word.to_ascii_lowercase().replace('o', "0").replace("000", "00")).collect()
    };
    let typed = numbers(text);
    let same: Vec<_> =
        names().filter(|(name, _)| !typed.is_empty() && numbers(name) == typed).collect();
    let is_one_capability = same.iter().all(|(_, capability)| *capability == same[0].1);
    same.first().filter(|_| is_one_capability).map(|(name, _)| *name)
}

pub(super) fn lookup(name: &str) -> Option<Capability> {
    static BY_MODEL: LazyLock<BTreeMap<String, u32>> =
        LazyLock::new(|| names().map(|(name, number)| (model(name), number)).collect());
    let (typed, has_profile) = reduce(name);
    let lower = name.to_ascii_lowercase();
    // "A6000" and "4090" are clear without their series. "980" could be a capability, and
    // "RTX 6000" and "Titan X" have each been the name of several cards.
    let is_ambiguous = typed.len() < 4 || typed.starts_with("rtx") || typed.starts_with("titan");
    let series: &[&str] = if is_ambiguous { &[""] } else { &["", "rtx", "gtx", "quadro"] };
    let mut spellings = Vec::from_iter(series.iter().map(|series| format!("{series}{typed}")));
    // A final `D` marks a version for China.
    if let Some(base) = typed.strip_suffix('d').filter(|base| base.ends_with('0')) {
        spellings.extend([base.to_owned(), format!("rtx{base}")]);
    }
    // A vGPU's name has letters for the board after the number, as in `H100XM-80C`, and may have a
    // series before it, as in `GRID RTX T4-8`. Under the name GRID, an RTX 6000 is the Quadro.
    if has_profile {
        let base = typed.trim_end_matches(['c', 'd', 'l', 'm', 'p', 's', 'x']);
        let bare = ["rtxt", "gtxv"].iter().any(|start| base.starts_with(start));
        spellings.push(base[if bare { 3 } else { 0 }..].to_owned());
        if lower.contains("grid") {
            spellings.push(format!("quadro{base}"));
        }
    }
    let gpu = Capability::from_number(*spellings.iter().find_map(|it| BY_MODEL.get(it))?)?;
    // Jetson modules reuse the names of other cards.
    (gpu.is_jetson() || !lower.contains("jetson")).then_some(gpu)
}

/// The cards that a name could be short for, such as "Quadro RTX 6000" and "RTX 6000 Ada".
fn namesakes(text: &str) -> Vec<String> {
    let typed = model(text);
    let is_namesake = |name: &str| {
        let extras = ["quadro", "gtx", "pro", "ada", "pascal"];
        extras.iter().fold(model(name), |model, extra| model.replace(extra, "")) == typed
    };
    names().filter(|(name, _)| is_namesake(name)).map(|(name, _)| format!("`{name}`")).collect()
}

/// The card that `name` stands for, if that card is found only in Arm machines while others of its
/// capability are not.
pub(crate) fn arm_card(name: &str) -> Option<&'static str> {
    ["T4G", "GH200", "GB200", "GB300", "VR NVL72"]
        .into_iter()
        .find(|card| model(card) == model(name))
}

/// The best-known cards of a capability, as "H100, H200".
pub(crate) fn familiar_cards(gpu: Capability) -> Option<&'static str> {
    let gpu = if gpu == Capability::THOR_BEFORE_13 { Capability::THOR } else { gpu };
    let (_, names) = CARDS.iter().find(|(number, _)| *number == gpu.number())?;
    names.split('|').next().map(str::trim)
}

/// A capability with its familiar cards: "9.0 (H100, H200)".
pub(crate) fn describe_gpu(gpu: Capability) -> String {
    familiar_cards(gpu).map_or_else(|| gpu.to_string(), |cards| format!("{gpu} ({cards})"))
}

/// Reads a GPU given by capability (`9.0`, `90`, `sm_90`) or by name (`H100`).
pub(crate) fn parse_gpu(text: &str) -> Result<Capability> {
    if let Some(capability) = lookup(text) {
        return Ok(capability);
    }
    let refuse = || {
        Error::new(Code::ArchInvalid, format!("`{text}` is not a GPU name or compute capability"))
    };
    let lower = text.trim().to_ascii_lowercase();
    let (name, _) = spelling::strip_prefix(&lower);
    let meant = match spelling::parse_arch(name) {
        Ok(arch) if !arch.is_plain() => {
            let help = format!(
                "write `{}`: a suffix belongs to compiled code, not to a GPU",
                arch.capability
            );
            return Err(refuse().help(help));
        }
        // A major version of 20 or more needs a dot. Otherwise the typo "800" would be 80.0, which
        // any PTX covers.
        Ok(arch) if name.contains('.') || arch.capability.major() < 20 => {
            return Ok(arch.capability);
        }
        _ => spelling::likely_arch(name).map(|arch| arch.capability.to_string()),
    };
    let general = "give its compute capability, such as `8.9`; \
                   `nvidia-smi --query-gpu=name,compute_cap --format=csv` prints it";
    if let several @ [_, _, ..] = &namesakes(text)[..] {
        return Err(refuse()
            .note("cards of different capabilities have gone by that name")
            .help(format!("write {}, or {general}", listed(several, "or"))));
    }
    Err(match meant.or_else(|| likely_card(text).map(str::to_owned)) {
        Some(meant) => refuse().help(format!("did you mean `{meant}`? If not, {general}")),
        None => refuse().help(general),
    })
}

/// Reads GPUs separated by commas, semicolons, lines or spaces. Each comes with its spelling.
pub(crate) fn parse_gpu_list(list: &str) -> Result<Vec<(&str, Capability)>> {
    let spelled = |text| parse_gpu(text).map(|gpu| (text, gpu));
    let mut gpus = Vec::new();
    for item in list.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
        // A name may hold spaces, as `RTX 4090` does, so an item is split at spaces only if it is
        // not a name.
        match (spelled(item), item.split_whitespace().map(spelled).collect::<Result<Vec<_>>>()) {
            (Err(_), Ok(several)) => gpus.extend(several),
            (one, _) => gpus.push(one?),
        }
    }
    Ok(gpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_known_by_capability_and_by_the_names_that_drivers_print() {
        let cases = [
            ("12.1", 121),
            ("90", 90),
            ("sm_86", 86),
            ("t4", 75),
            ("Tesla T4", 75),
            ("NVIDIA A100-SXM4-80GB", 80),
            ("NVIDIA H100 80GB HBM3", 90),
            ("NVIDIA GeForce RTX 4070 Ti SUPER", 89),
            ("rtx3080ti", 86),
            ("RTX 2050", 86),
            ("A6000", 86),
            ("4090", 89),
            ("Quadro RTX 6000", 75),
            ("NVIDIA RTX 6000 Ada Generation", 89),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120),
            ("Orin (nvgpu)", 87),
            ("GB10", 121),
            ("NVIDIA H20-3e", 90),
            ("NVIDIA GH200 144G HBM3e", 90),
            ("Tesla V100-SXM2-32GB-LS", 70),
            ("RTX 6000D", 120),
            ("NVIDIA B300 SXM6 AC", 103),
            ("Quadro T1000", 75),
            ("Quadro T2000 with Max-Q Design", 75),
            ("Tesla V100-DGXS-32GB", 70),
            ("Tesla K40m", 35),
            ("NVIDIA A800 40GB Active", 80),
            ("RTX 4090D", 89),
            ("NVIDIA TITAN X (Pascal)", 61),
            ("NVIDIA RTX 2000E Ada Generation", 89),
            ("NVIDIA RTX A2000 Embedded GPU", 86),
            ("NVIDIA RTX PRO 500 Blackwell Generation Laptop GPU", 120),
            ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 90),
            ("GRID T4-16Q", 75),
            ("NVIDIA A10-24Q", 86),
            ("GRID A100D-2-20C", 80),
            ("NVIDIA Jetson AGX Orin Developer Kit", 87),
            ("NVIDIA GeForce RTX 3050 Laptop GPU", 86),
            ("NVIDIA GeForce RTX 3050 A Laptop GPU", 89),
            ("NVIDIA-GeForce-RTX-3050-A-Laptop-GPU", 89),
            ("NVIDIA A100-PG509-200", 80),
            ("NVIDIA A800 80GB PCIe LC", 80),
            ("NVIDIA H20 NVL16", 90),
            ("NVIDIA RTX Spark N1X (6144-core Blackwell RTX GPU)", 121),
            ("NVIDIA L40S-48Q", 89),
            ("NVIDIA H100XM-80C", 90),
            ("NVIDIA H100L-1-12CME", 90),
            ("NVIDIA_H200X-141C", 90),
            ("GRID V100DX-32C", 70),
            ("GRID RTX T4-8", 75),
            ("GRID RTX6000P-24Q", 75),
            ("NVIDIA RTXA6000-48Q", 86),
            ("NVIDIA RTX6000-Ada-48Q", 89),
            ("NVIDIA RTX Pro 6000 Blackwell DC-4-96Q", 120),
        ];
        for (text, number) in cases {
            assert_eq!(parse_gpu(text).unwrap().number(), number, "{text}");
        }
    }

    #[test]
    fn a_capability_after_a_name_is_not_taken_for_a_profile() {
        let expected = [("A100-SXM4", Capability::of(80)), ("86", Capability::of(86))];
        assert_eq!(parse_gpu_list("A100-SXM4 86").unwrap(), expected);
    }

    #[test]
    fn no_name_stands_for_two_capabilities() {
        for (name, number) in names() {
            assert_eq!(lookup(name), Capability::from_number(number), "{name}");
        }
    }

    #[test]
    fn a_suggestion_is_never_a_card_of_another_capability() {
        assert_eq!(["H1OO", "Geforse RTX 4090"].map(likely_card), [Some("H100"), Some("RTX 4090")]);
        assert_eq!(
            ["Quadro M1000", "RTX 6000", "RTX 6090", "B10", "Titan"].map(likely_card),
            [None; 5]
        );
    }

    #[test]
    fn unclear_gpus_are_refused() {
        for text in [
            "",
            "RTX 6000",
            "Titan X",
            "H1000",
            "90a",
            "800",
            "980",
            "8",
            "NVIDIA",
            "RTX6000-48Q",
            "Jetson T2000",
            "GRID X100D-8C",
        ] {
            assert!(parse_gpu(text).is_err(), "{text}");
        }
        let refusal = parse_gpu("NVIDIA RTX 6000").unwrap_err().to_string();
        assert!(
            refusal.contains("`Quadro RTX 6000`, `RTX 6000 Ada` or `RTX PRO 6000`"),
            "{refusal}"
        );
    }
}
