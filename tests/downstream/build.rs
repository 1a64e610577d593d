use std::path::{Path, PathBuf};

use fatbin::{Build, Error, Plan, Unit};

fn is_ordinary<T: std::fmt::Debug + Send + Sync + 'static>() {}
fn is_an_error<T: std::error::Error + Clone + Send + Sync + 'static>() {}

fn main() -> Result<(), Error> {
    let _: (fn(), fn(&Build)) = (fatbin::build, Build::compile);
    let _: (Build, fn(&Error) -> &'static str) = (Build::default(), Error::code);
    is_ordinary::<(Build, Plan, Unit)>();
    is_an_error::<Error>();

    let mut build = Build::new();
    build
        .include("cuda/include")
        .define("SCRIPT", "4")
        .define("BARE", None)
        .flag("--use_fast_math");
    let unit: &mut Unit = build.lib("kernels");
    unit.include(Path::new("cuda"))
        .define("SCRIPT_UNIT", Some("8"))
        .flag(String::from("-Xptxas=-O2"));
    build.module("ops").source(PathBuf::from("cuda/module.cu")).enabled(true);
    build.try_compile()?;

    let Some(plan): Option<Plan> = build.plan()? else { return Ok(()) };
    let flags: Vec<String> = plan.gencode_flags();
    assert_eq!(flags[0], "-gencode=arch=compute_80,code=sm_80");
    assert_eq!(plan.cmake_architectures(), "75-virtual;80;90a-real");
    assert_eq!(plan.torch_arch_list(), "7.5+PTX;8.0+PTX;9.0a");
    assert_eq!(plan.gpus(), [(7_u32, 5_u32), (8, 0), (9, 0), (12, 1)]);
    assert!(plan.toolkit_version() >= (12_u32, 0_u32) && plan.nvcc().is_file());
    let folders: [&[PathBuf]; 2] = [plan.include_dirs(), plan.library_dirs()];
    assert!(folders.concat().iter().all(|folder| folder.is_dir()));
    plan.link_runtime()?;
    assert_eq!(plan.verify("build.rs").map_err(|error| error.code()), Err("coverage-gap"));
    every_key_from_code(&build)?;
    Ok(())
}

fn every_key_from_code(first: &Build) -> Result<(), Error> {
    is_ordinary::<fatbin::Built>();
    let (url, rev, none) = ("https://github.com/NVIDIA/cutlass", "0".repeat(40), [""; 0]);
    let mut build: Build = first.clone();
    build.archs(["80"]).archs_env(vec![String::from("OTHER_ARCHS")]).ptx("highest").gpus(["A10"]);
    build.prefer_native_in_dev().prefer_native(false).min_driver("13.0").toolkit(">=12");
    build.local_gpu("ignore").cudart("shared").link(none).allow(["dependency-gap"]);
    build.skip_env("DOWNSTREAM_SKIP").cudart_env("DOWNSTREAM_CUDART");
    build.includes([Path::new("cuda")]).defines(["A", "B=1"]).flags(["-lineinfo"]);
    build.include_env("DEP_A_ROOT", "").include_git(url, &rev, "include", "A_DIR");
    build.allow(["launch-limit"]);
    build.module("shipped").prebuilt_at("prebuilt", "https://example.com/v{version}");
    build.module("shipped").prebuilt("prebuilt");
    let unit = build.lib("second").sources(["cuda/*.cu"]).exclude(["cuda/module.cu"]);
    unit.only(["90a"]).min_arch("80").toolkit(">=12").optional(true).rdc(false);
    unit.fallback_sources(none).cfg("has_second").required_features(["gated"]);
    unit.includes(none).defines(none).flags(none).require_kernels("fi*", "8.0");
    unit.launch("fill", 1024, None, None).launch("fi*", None, 64 << 10, "90");
    unit.bindings("src/second.rs");
    let _: Unit =
        unit.include_env("DEP_B_ROOT", "include").include_git(url, &rev, "", None).clone();
    assert_eq!(build.plan()?.map(|plan| plan.gpus()), Some(vec![(8, 0), (8, 6)]));

    let built: fatbin::Built = first.try_build()?;
    let (files, plan): (Option<&[PathBuf]>, Option<&Plan>) = (built.files("kernels"), built.plan());
    assert!(files.is_some() && plan.is_some() && built.files("gated").is_none());
    Ok(())
}
