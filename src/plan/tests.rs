use super::*;
use crate::arch::{ArchEntry, parse_gpu, split_list};
use crate::coverage::Scope;
use crate::error::Sourced;
use crate::gpu::{Gpu, Machine};

fn toolkit(release: &str) -> Abilities {
    let targets = match release {
        "12.4" => "50 52 53 60 61 62 70 72 75 80 86 87 89 90 90a",
        "12.9" => {
            "50 52 53 60 61 62 70 72 75 80 86 87 89 90 90a 100 100a 100f 101 101a 101f 103 103a 103f \
             120 120a 120f 121 121a 121f"
        }
        "13.0" => {
            "75 80 86 87 88 89 90 90a 100 100a 100f 103 103a 103f 110 110a 110f 120 120a 120f 121 121a 121f"
        }
        _ => "90 120 150 150a 153",
    };
    Abilities {
        release: CudaVersion::parse(release).unwrap(),
        targets: split_list(targets).map(Arch::of).collect(),
        identity: "/cuda/bin/nvcc, on PATH".to_owned(),
    }
}

fn here<T>(value: T) -> Sourced<T> {
    Origin::Manifest { path: "Cargo.toml".into(), line: 5, column: 1 }.of(value)
}

fn entries(list: &str) -> Vec<Sourced<ArchEntry>> {
    split_list(list).map(|text| here(ArchEntry::parse(text).unwrap())).collect()
}

fn gpus(list: &str) -> Vec<WantedGpu> {
    split_list(list)
        .map(|text| WantedGpu { capability: parse_gpu(text).unwrap(), name: None, origin: None })
        .collect()
}

fn machine(cards: &str, driver: &str) -> Machine {
    let gpus = gpus(cards).into_iter().map(|gpu| Gpu { capability: gpu.capability, name: None });
    Machine { gpus: gpus.collect(), driver: CudaVersion::parse(driver).ok(), ..Machine::default() }
}

fn request(archs: &str) -> Request {
    Request { archs: entries(archs), ..Request::default() }
}

fn plan(request: &Request, release: &str) -> Result<PackagePlan> {
    let plan = PackagePlan::resolve(request, &toolkit(release), &[], false)?;
    plan.check_required(&[plan.whole("k")]).map(|_| plan)
}

fn images(request: &Request, release: &str) -> String {
    plan(request, release).unwrap().targets.to_string()
}

fn local(request: &Request, release: &str, cards: &str, driver: &str) -> Result<Vec<String>> {
    let plan = plan(request, release)?;
    plan.check_local(&[plan.whole("k")], &machine(cards, driver)).map(|(_, warnings)| warnings)
}

fn unit(
    request: &Request,
    release: &str,
    limit: ArchLimit,
    optional: bool,
) -> Result<Option<UnitPlan>> {
    plan(request, release)?.unit(&UnitRequest {
        name: here("k".into()),
        limit,
        optional,
        required_kernels: Vec::new(),
        launches: Vec::new(),
    })
}

fn floor(number: u32) -> ArchLimit {
    ArchLimit::MinArch(here(Capability::of(number)))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "wanted {parts:?} in:\n{text}");
}

#[test]
fn auto_embeds_the_highest_plain_ptx_and_closes_holes() {
    let cases = [
        ("80 120", "sm_80 sm_120 compute_80 compute_120"),
        ("80,90,120", "sm_80 sm_90 sm_120 compute_90 compute_120"),
        ("80 90 100 120", "sm_80 sm_90 sm_100 sm_120 compute_120"),
        ("75 86", "sm_75 sm_86 compute_75 compute_86"),
        ("90a", "sm_90a"),
        ("80 90a", "sm_80 sm_90a compute_80"),
        ("80 90-real", "sm_80 sm_90 compute_80"),
        ("80-real 80-virtual 120f", "sm_80 sm_120f compute_80"),
        ("8.0;8.6;9.0a;12.1+PTX", "sm_80 sm_86 sm_90a sm_121 compute_86 compute_121"),
        ("75-real;90a-real;121-virtual", "sm_75 sm_90a compute_121"),
        ("all-major", "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120 compute_120"),
        ("70? 80 150?", "sm_80 compute_80"),
    ];
    for (archs, expected) in cases {
        assert_eq!(images(&request(archs), "13.0"), expected, "{archs}");
    }
}

#[test]
fn jetsons_are_holes_only_where_they_exist_or_are_asked_for() {
    let list = request("80 90 100 120");
    let on_arm = PackagePlan::resolve(&list, &toolkit("13.0"), &[], true).unwrap();
    assert_eq!(on_arm.targets.to_string(), "sm_80 sm_90 sm_100 sm_120 compute_80 compute_120");
    assert_eq!(images(&Request { gpus: gpus("Orin"), ..list }, "13.0"), on_arm.targets.to_string());
}

#[test]
fn the_other_policies_add_what_they_name() {
    let with = |ptx| {
        images(&Request { ptx, ..request("75-real 80 90a 120") }, "13.0")
            .replace("sm_75 sm_80 sm_90a sm_120", "")
    };
    assert_eq!(with(PtxPolicy::None), "");
    assert_eq!(with(PtxPolicy::Highest), " compute_120");
    assert_eq!(with(PtxPolicy::All), " compute_80 compute_90a compute_120");
    assert_eq!(with(PtxPolicy::List(entries("86"))), " compute_86");
    assert_refused(
        plan(&Request { ptx: PtxPolicy::List(entries("80")), ..request("80-real") }, "13.0"),
        &["never"],
    );
}

#[test]
fn each_build_tool_gets_the_plan_in_its_own_spelling() {
    let targets = plan(&request("compute_75 90a 120"), "13.0").unwrap().targets;
    assert_eq!(targets.cmake_list(), "75-virtual;90a-real;120");
    assert_eq!(targets.torch_list(), "7.5+PTX;9.0a;12.0+PTX");
    assert_eq!(
        targets.gencode_flags()[1..3],
        ["-gencode=arch=compute_120,code=sm_120", "-gencode=arch=compute_75,code=compute_75"]
    );
}

#[test]
fn an_unsupported_arch_names_the_toolkit_that_has_it() {
    assert_refused(
        plan(&request("120"), "12.4"),
        &["[arch-unsupported]", "nvcc 12.4", "on PATH", "CUDA 12.8 or later"],
    );
    assert_refused(
        plan(&request("70"), "13.0"),
        &["dropped in CUDA 13", "CUDA 12.9", "FATBIN_ARCHS"],
    );
    assert_refused(plan(&request("101"), "13.0"), &["renamed", "write `110`"]);
    assert_refused(plan(&request("110a"), "12.9"), &["renamed", "write `101a`"]);
    assert_refused(plan(&request("blackwell"), "12.4"), &["`sm_100`", "`blackwell?`"]);
    assert_refused(plan(&request("800"), "13.0"), &["did you mean `80`"]);
    assert_refused(
        plan(&request("120?"), "12.4"),
        &["[arch-unsupported]", "add an arch that it supports"],
    );
    assert_refused(plan(&request("100 100f"), "13.0"), &["[arch-invalid]", "together"]);
}

#[test]
fn a_toolkit_and_archs_that_we_never_heard_of_work() {
    assert_eq!(images(&request("150 150a"), "15.1"), "sm_150 sm_150a compute_150");
    assert_eq!(local(&request("150"), "15.1", "15.3", "15.0").unwrap(), [""; 0]);
}

#[test]
fn native_takes_the_nearest_code_that_the_toolkit_has_and_says_so() {
    let native = |release, cards| {
        PackagePlan::resolve(&request("native"), &toolkit(release), &gpus(cards), false)
    };
    assert_eq!(
        native("12.4", "6.1 8.9").unwrap().targets.to_string(),
        "sm_61 sm_89 compute_61 compute_89"
    );
    let newer = native("12.4", "12.0").unwrap();
    assert_eq!(newer.targets.to_string(), "compute_90");
    assert!(newer.warnings[0].contains("compute_90 PTX"));
    let spare = native("13.0", "6.1 8.9").unwrap();
    assert_eq!(spare.targets.to_string(), "sm_89 compute_89");
    assert!(spare.warnings[0].contains("left out"));
    assert_refused(native("13.0", "6.1"), &["[arch-unsupported]", "CUDA 12.9"]);
}

#[test]
fn an_uncovered_gpu_gets_a_fix_that_works() {
    let needs =
        |archs, ptx, cards| plan(&Request { ptx, gpus: gpus(cards), ..request(archs) }, "12.9");
    assert_refused(
        needs("50", PtxPolicy::None, "T4"),
        &["[gpu-uncovered]", "add `75`", "`ptx = \"auto\"`"],
    );
    needs("50", PtxPolicy::Auto, "T4").unwrap();
    assert_refused(needs("120a", PtxPolicy::Auto, "12.1"), &["write `120f`"]);
    assert_refused(needs("100a", PtxPolicy::Auto, "10.3"), &["write `100f`"]);
    needs("100f", PtxPolicy::Auto, "10.3").unwrap();
    assert_refused(needs("80", PtxPolicy::None, "8.7"), &["known to run", "add `87`"]);
    assert_refused(needs("80", PtxPolicy::None, "15.0"), &["add `compute_121`"]);
    assert_refused(needs("80", PtxPolicy::Auto, "3.5"), &["CUDA 11.8"]);
}

#[test]
fn min_driver_holds_for_the_gpus_that_such_a_driver_operates() {
    let promise = |archs, cards, release| {
        plan(
            &Request {
                min_driver: Some(here(CudaVersion::new(12, 4))),
                gpus: gpus(cards),
                ..request(archs)
            },
            release,
        )
    };
    promise("80 120", "", "12.9").unwrap();
    assert_refused(
        promise("80", "H100", "12.9"),
        &["[driver-too-old]", "add `90`", "`min-driver = \"12.9\"`"],
    );
    assert_refused(promise("80", "", "13.0"), &["[driver-too-old]", "help: build with CUDA 12.9"]);
    assert_refused(promise("80 120", "", "13.0"), &["help: build with CUDA 12.9"]);
    assert_refused(promise("80", "H100", "13.0"), &["help: build with CUDA 12.4"]);
    assert_refused(promise("80 120", "H100", "13.0"), &["without the archs that it lacks"]);
}

#[test]
fn local_gpu_decides_between_an_error_and_a_warning() {
    let with =
        |local_gpu, cards| local(&Request { local_gpu, ..request("80") }, "12.9", cards, "12.9");
    assert_refused(
        with(LocalGpu::Any, "6.1"),
        &["[gpu-uncovered]", "add `61`", "FATBIN_ARCHS=native"],
    );
    assert_eq!(with(LocalGpu::Any, "6.1 8.9").unwrap().len(), 1);
    assert_eq!(with(LocalGpu::Any, "").unwrap().len(), 0);
    assert_refused(with(LocalGpu::All, "6.1 8.9"), &["[gpu-uncovered]"]);
    assert_eq!(with(LocalGpu::Warn, "6.1").unwrap().len(), 1);
    assert_eq!(with(LocalGpu::Ignore, "6.1").unwrap().len(), 0);
}

#[test]
fn the_local_driver_must_read_what_serves_the_local_gpu() {
    assert_refused(
        local(&request("80"), "12.9", "9.0", "12.8"),
        &["[driver-too-old]", "add `90`", "update"],
    );
    local(&request("80 90"), "12.9", "9.0", "12.8").unwrap();
    assert_refused(local(&request("90"), "13.0", "9.0", "12.4"), &["[driver-too-old]", "SASS"]);
    assert_eq!(local(&request("90"), "13.0", "", "12.4").unwrap().len(), 1);
}

#[test]
fn a_driver_that_is_named_without_gpus_is_held_to_those_of_the_list() {
    let plan = plan(&request("80"), "13.0").unwrap();
    let login_node = Machine {
        driver_origin: Some(Origin::Variable("FATBIN_DRIVER".into())),
        ..machine("", "12.4")
    };
    assert_refused(plan.check_local(&[plan.whole("k")], &login_node), &["[driver-too-old]"]);
}

#[test]
fn a_gpu_that_every_unit_exempts_is_pointed_out_and_is_not_a_covered_one() {
    let request = request("75 90a");
    let (plan, units) = (
        plan(&request, "13.0").unwrap(),
        [unit(&request, "13.0", ArchLimit::Only(entries("90a")), false).unwrap().unwrap()],
    );
    assert!(plan.exemptions(&units).collect::<String>().contains("7.5"));

    let request = self::request("90a");
    let units = [unit(&request, "13.0", floor(80), false).unwrap().unwrap()];
    let machine = machine("7.5 8.0", "any");
    assert_refused(
        self::plan(&request, "13.0").unwrap().check_local(&units, &machine),
        &["[gpu-uncovered]", "8.0"],
    );
}

#[test]
fn ptx_at_the_floor_replaces_the_archs_below_it() {
    let above = |archs, number| {
        unit(&request(archs), "13.0", floor(number), false).unwrap().unwrap().targets.to_string()
    };
    assert_eq!(above("75 90", 80), "sm_90 compute_80 compute_90");
    assert_eq!(above("75 80 90", 80), "sm_80 sm_90 compute_90");
    assert_eq!(above("75", 80), "compute_80");
    assert_eq!(above("80 90", 70), "sm_80 sm_90 compute_90");
    assert_eq!(above("90", 80), "sm_90 compute_90");
    assert_eq!(unit(&request("75"), "13.0", floor(80), true).unwrap(), None);
    assert_refused(
        unit(&request("80"), "12.4", floor(100), false),
        &["[arch-unsupported]", "optional"],
    );
}

#[test]
fn only_builds_what_the_list_can_use_and_exempts_the_rest() {
    let only = |archs, release, optional| {
        unit(&request(archs), release, ArchLimit::Only(entries("90a 100a")), optional)
    };
    let hopper = only("80 90 120", "13.0", false).unwrap().unwrap();
    assert_eq!(
        (hopper.targets.to_string(), hopper.scope),
        ("sm_90a".into(), Scope::Only(vec![Arch::of("90a")]))
    );
    assert_eq!(only("80", "13.0", false).unwrap().unwrap().targets.to_string(), "sm_90a");
    assert_eq!(only("80", "13.0", true).unwrap(), None);
    let with_b200 = Request { gpus: gpus("B200"), ..request("90") };
    assert_refused(
        unit(&with_b200, "12.4", ArchLimit::Only(entries("100a")), false),
        &["[arch-unsupported]"],
    );
}

#[test]
fn a_plan_always_covers_what_was_asked() {
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    };
    let mut planned = 0;
    for _ in 0..1500 {
        let toolkit = toolkit(["12.4", "12.9", "13.0"][below(3)]);
        let all = Vec::from_iter(toolkit.targets.iter().copied());
        let endings = ["", "", "-real", "-virtual", "+PTX"];
        let list: Vec<_> = (0..=below(5))
            .map(|_| format!("{}{}", all[below(all.len())], endings[below(5)]))
            .collect();
        let request = request(&list.join(" "));
        let Ok(plan) = PackagePlan::resolve(&request, &toolkit, &[], below(2) == 0) else {
            continue;
        };
        let xavier_gets_ptx =
            list.contains(&"72-virtual".into()) && !plan.targets.sass.contains(&Arch::of("72"));
        if xavier_gets_ptx
            || plan.required.iter().all(|gpu| matches!(gpu.capability.number(), 53 | 62))
        {
            assert!(plan.check_required(&[plan.whole("k")]).is_err(), "no driver runs {list:?}");
            continue;
        }
        planned += 1;
        let covers = |targets: &Targets, gpu| targets.cover(gpu, toolkit.release);

        // Every entry is covered, and so is every GPU from the lowest entry that can have plain PTX.
        assert!(plan.check_required(&[plan.whole("k")]).is_ok(), "{list:?}");
        let lowest =
            plan.requested.iter().find(|(arch, target)| arch.is_plain() && target.open_to_ptx);
        let above = plan
            .known
            .iter()
            .filter(|gpu| gpu.has_driver_for(toolkit.release))
            .filter(|gpu| lowest.is_some_and(|(arch, _)| **gpu >= arch.capability));
        assert!(above.into_iter().all(|&gpu| covers(&plan.targets, gpu)), "{list:?}");

        // The plan's own CMake list asks for the same images.
        let again = Request { ptx: PtxPolicy::All, ..self::request(&plan.targets.cmake_list()) };
        assert_eq!(
            PackagePlan::resolve(&again, &toolkit, &[], false).unwrap().targets,
            plan.targets,
            "{list:?}"
        );

        // A floor takes no code from a GPU above it.
        let floor = all[below(all.len())].capability;
        let limited = UnitRequest {
            name: here("k".into()),
            limit: ArchLimit::MinArch(here(floor)),
            optional: false,
            required_kernels: vec![],
            launches: vec![],
        };
        let limited = plan.unit(&limited).unwrap().unwrap().targets;
        assert!(limited.archs().all(|arch| arch.capability >= floor), "{list:?} from {floor}");
        let kept = |gpu: &Capability| !covers(&plan.targets, *gpu) || covers(&limited, *gpu);
        assert!(plan.known.range(floor..).all(kept), "{list:?} from {floor}");
    }
    assert!(planned > 1000);
}

fn replaced(own: &str, users: &str) -> Request {
    let mut request = request(own);
    request.override_archs(entries(users));
    request
}

#[test]
fn the_users_plain_arch_takes_the_packages_own_entry_and_its_ptx() {
    let cases = [
        ("80 90a", "80,90", "sm_80 sm_90a compute_80"),
        ("80 90a", "90", "sm_90a compute_80"),
        ("80 90a", "89,90", "sm_89 sm_90a compute_89"),
        ("80 90a", "75,90", "sm_75 sm_90a compute_80"),
        ("80 90a", "hopper", "sm_90a compute_80"),
        ("80 90a", "90?", "sm_90a compute_80"),
        ("80 90a", "9.0+PTX", "sm_90a compute_90"),
        ("80 90a", "90-real", "sm_90"),
        ("80 90a", "compute_90", "compute_90"),
        ("80 90a", "all-major", "sm_75 sm_80 sm_90a sm_100 sm_110 sm_120 compute_120"),
        ("90a", "90", "sm_90a"),
        ("80-real 90a", "90", "sm_90a"),
        ("90a 120", "90", "sm_90a compute_120"),
        ("90a compute_90", "90", "sm_90a compute_90"),
        ("all-major 90a", "90", "sm_90 sm_90a compute_90"),
        ("90-real", "90", "sm_90 compute_90"),
        ("120f", "121", "sm_120f"),
        ("120f", "120,121", "sm_120f"),
        ("120f compute_121", "121", "sm_120f compute_121"),
        ("120f 121", "121", "sm_121 compute_121"),
        ("120f", "120-real,121", "sm_120 sm_121 compute_121"),
        ("120f", "120a", "sm_120a"),
        ("120a", "121", "sm_121 compute_121"),
        ("100a 120f", "blackwell", "sm_100a sm_120f"),
    ];
    for (own, users, expected) in cases {
        assert_eq!(images(&replaced(own, users), "13.0"), expected, "{users} for {own}");
    }
    assert_eq!(plan(&replaced("120f", "121"), "13.0").unwrap().gpus(), [Capability::of(121)]);

    let mut listed = Request { ptx: PtxPolicy::List(entries("90")), ..request("90a") };
    listed.override_archs(entries("80"));
    listed.override_archs(entries("90"));
    assert_eq!(images(&listed, "13.0"), "sm_90a compute_90");
    let without = Request { ptx: PtxPolicy::None, ..replaced("80 90a", "90") };
    assert_eq!(images(&without, "13.0"), "sm_90a");
}

#[test]
fn native_takes_the_packages_own_entries_too() {
    let request = replaced("80 90a 120f", "native");
    let plan = PackagePlan::resolve(&request, &toolkit("13.0"), &gpus("9.0 12.1"), false).unwrap();
    assert_eq!(plan.targets.to_string(), "sm_90a sm_120f");
}

#[test]
fn an_own_entry_that_the_toolkit_lacks_gives_way_to_the_plain_arch_with_a_warning() {
    let mut before_families = toolkit("12.9");
    before_families.targets.retain(|arch| *arch != Arch::of("120f"));
    let request = replaced("120f", "120");
    let plain = PackagePlan::resolve(&request, &before_families, &[], false).unwrap();
    assert_eq!(plain.targets.to_string(), "sm_120 compute_120");
    assert!(plain.warnings[0].contains("own `120f`"), "{:?}", plain.warnings);
    assert_eq!(images(&replaced("90a 120f", "90,120?"), "12.4"), "sm_90a");
    assert_refused(plan(&request, "12.4"), &["[arch-unsupported]", "`sm_120`"]);
}

#[test]
fn a_downloaded_packages_promises_choose_its_code_and_fail_nothing_but_this_machine_does() {
    let promises = |is_downloaded| Request {
        gpus: gpus("T4 Orin"),
        min_driver: Some(here(CudaVersion::new(12, 0))),
        is_downloaded,
        ..request("80 90")
    };
    assert_refused(plan(&promises(false), "13.0"), &["[gpu-uncovered]"]);
    let downloaded = plan(&promises(true), "13.0").unwrap();
    assert_eq!(downloaded.targets.to_string(), "sm_80 sm_90 compute_80 compute_90");
    let units = [downloaded.whole("k")];
    let deployments =
        [80, 90].map(|gpu| crate::coverage::Deployment::new(Capability::of(gpu), None));
    assert_eq!(downloaded.check_required(&units).unwrap(), deployments);
    assert!(downloaded.waiver(&units).unwrap().contains("7.5"));
    assert_refused(local(&promises(true), "13.0", "7.5", "13.0"), &["[gpu-uncovered]"]);
    assert_refused(local(&promises(true), "13.0", "9.0", "12.8"), &["[driver-too-old]"]);

    let with_b200 = Request { gpus: gpus("B200"), is_downloaded: true, ..request("90") };
    let hopper = unit(&with_b200, "12.4", ArchLimit::Only(entries("90a 100a")), false);
    assert_eq!(hopper.unwrap().unwrap().targets.to_string(), "sm_90a");
}

#[test]
fn an_installation_leaves_out_what_the_toolkit_and_the_machine_both_lack() {
    let on = |gpu| Request {
        installed_for: Some(vec![Capability::of(gpu)]),
        ptx: PtxPolicy::List(entries("80 120")),
        ..request("80 120")
    };
    assert_eq!(images(&on(89), "12.4"), "sm_80 compute_80");
    assert_refused(plan(&on(120), "12.4"), &["[arch-unsupported]"]);
}

#[test]
fn the_implied_driver_is_the_toolkits_own_only_where_a_gpu_gets_ptx_alone() {
    let cases = [
        ("all-major", "12.9", "12.0"),
        ("80 120", "13.0", "13.0"),
        ("compute_80", "12.4", "12.4"),
        ("80 compute_90", "12.9", "12.9"),
        ("80 compute_86", "12.9", "12.0"),
    ];
    for (archs, release, expected) in cases {
        let plan = plan(&request(archs), release).unwrap();
        assert_eq!(plan.implied_driver(&[plan.whole("k")]).to_string(), expected, "{archs}");
    }
}

#[test]
fn no_gpu_is_covered_past_its_last_driver() {
    let nano = Request { gpus: gpus("5.3"), ..request("53 80") };
    assert_refused(plan(&nano, "12.4"), &["[driver-too-old]", "last driver is for CUDA 10.2"]);
    assert!(!plan(&nano, "12.4").unwrap_err().to_string().contains("min-driver"));
    // In `archs` it may be there for its features.
    assert!(plan(&request("53 80"), "12.4").unwrap().warnings[0].contains("5.3"));
    assert!(plan(&request("all"), "12.4").unwrap().warnings.is_empty());
}
