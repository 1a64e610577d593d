//! Building a package, and checking the linked files against its manifest.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::cargo::{self, Linked, Products};
use super::{Args, Asked, crates};
use crate::arch::{Capability, Platform};
use crate::cli::packages::suggest_feature;
use crate::cli::report::{BuiltUnit, Problem, Report, Reporter};
use crate::config::{Allowance, Config, Outline, with_cargo_variables};
use crate::coverage::{Deployment, demangle};
use crate::error::{Code, Error, Result, listed, some_of};
use crate::hash::fingerprint;
use crate::read::Binary;
use crate::record::{self, GpuList, Record, UnitRecord};
use crate::script::Planner;
use crate::sys::Env;
use crate::verify::{DroppedCode, Library, PackageGpus, RecordFile, Tracker, shared_launcher};

pub(super) fn verify(
    env: &Env,
    args: &Args,
    asked: &Asked,
    mut reporter: Reporter<'_>,
) -> Result<Report> {
    let products = cargo::build(env, &args.cargo)?;
    let mut records: Vec<RecordFile> =
        products.records.iter().map(|(_, path)| RecordFile::load(path)).collect::<Result<_>>()?;
    for file in &mut records {
        file.replace_list(&asked.gpus, asked.driver);
    }
    reporter.loader.library_path.extend(records.iter().map(RecordFile::library_folder));
    let mut tracker = Tracker::new(&records);
    tracker.is_driver_exact = !asked.gpus.is_empty() && asked.driver.is_some();
    let (mut files, mut gpus, mut warnings) = (Vec::new(), BTreeSet::new(), Vec::new());
    let mut check_file = |tracker: &mut Tracker<'_>, path: &Path, root: Option<&PackageGpus>| {
        let here = std::env::current_dir().unwrap_or_default();
        let path = path.strip_prefix(here).unwrap_or(path);
        reporter
            .file(path, false, |found| tracker.expectations(found, root))
            .map(|it| files.extend(it))
    };
    for linked in &products.linked {
        let root = package_gpus(env, args, asked, &products, &records, linked, &mut warnings)?;
        gpus.extend(root.iter().flat_map(|root| root.list.gpus.iter().copied()));
        check_file(&mut tracker, &linked.path, root.as_ref())?;
    }

    // A test links only what it calls, so it shows nothing about what a library's users get.
    let programs = products.linked.iter().filter(|linked| !linked.is_test);
    let programs: Vec<_> = programs.map(|linked| linked.package.clone()).collect();
    let graph = LazyCell::new(|| cargo::linked_into(env, &args.cargo, programs.clone()));
    let mut problems = Vec::from_iter(crates::conflicts(&products)?.into_iter().map(Problem));
    for gap in products.gaps.iter().cloned() {
        // A gap concerns the application's own GPUs and driver, so with `--gpu` or `--driver` it is
        // only a warning.
        if asked.gpus.is_empty() && asked.driver.is_none() {
            problems.push(Problem(gap));
        } else {
            warnings.push(gap.into_warning());
        }
    }
    for RecordFile { record, .. } in &records {
        warnings.extend(record.warnings.iter().map(|text| format!("`{}`: {text}", record.package)));
        warnings.extend(dropped_keys(&record.package, &record.dropped_keys));
        match narrowed(record) {
            // With `--gpu`, the verdicts are about those GPUs, so a narrowed list is only a warning.
            Some(error) if !asked.gpus.is_empty() => warnings.push(error.into_warning()),
            error => problems.extend(error.map(Problem)),
        }
    }
    let (has_root, together) = (!gpus.is_empty(), tracker.linked_together());
    for (error, libraries) in shared_launchers(&records, &together, gpus)? {
        // Only the two packages that share the launcher, or a package that links them, can allow it.
        let mut deciders =
            records.iter().zip(&products.records).enumerate().filter(|(at, (_, (package, _)))| {
                libraries.contains(at)
                    || products.linked.iter().any(|linked| linked.package == *package)
            });
        if deciders.any(|(_, (file, _))| allows_sharing(file)) {
            warnings.push(error.into_warning());
        } else {
            problems.push(Problem(error));
        }
    }
    // Of two copies of the same code, as in two versions of a crate, the linker takes one.
    let arrived = together.into_iter().flatten();
    let arrived = Vec::from_iter(arrived.map(|(file, unit)| &records[file].record.units[unit]));
    let has_twin = |DroppedCode { file, unit, .. }: &DroppedCode<'_>| {
        // If the program lists no GPUs, the copy that was kept must cover the GPUs of the copy that
        // was dropped.
        let due =
            file.record.list.gpus.iter().filter(|gpu| !has_root && unit.scope.includes(**gpu));
        let stands_in = |other: &&&UnitRecord| {
            let program = record::program([**other]);
            !std::ptr::eq(**other, *unit)
                && due.clone().all(|&gpu| program.judge(Deployment::new(gpu, None)).fault.is_none())
        };
        let codes = BTreeSet::from_iter(
            arrived.iter().filter(stands_in).flat_map(|it| it.objects.values()),
        );
        !unit.objects.is_empty() && unit.objects.values().all(|code| codes.contains(code))
    };
    for dropped in tracker.dropped_code() {
        let at = records.iter().position(|file| std::ptr::eq(file, dropped.file));
        let package = &products.records[at.expect("the code is from one of the records")].0;
        let should_arrive = !programs.is_empty()
            && !dropped.is_shared_library()
            && (programs.contains(package)
                || graph.as_ref().map_err(Error::clone)?.contains(package));
        if !should_arrive || args.allow_unused.contains(&dropped.unit.name) {
            let own = dropped.file.gpus();
            for file in dropped.files() {
                check_file(&mut tracker, &file, Some(&own))?;
            }
        } else if has_twin(&dropped) {
            continue;
        } else if dropped.is_total() {
            let (unit, kernels) = (&dropped.unit.name, lost_kernels(&dropped)?);
            let fix = format!(
                "add `--all-targets` if an example or test uses it, or `--allow-unused {unit}`"
            );
            problems.push(Problem(
                dropped.error().note(format!("the linker dropped {kernels}")).help(fix),
            ));
        } else {
            let sources =
                listed(dropped.containers.iter().map(|it| format!("`{}`", it.source)), "and");
            let (unit, kernels) = (&dropped.unit.name, lost_kernels(&dropped)?);
            warnings.push(format!(
                "nothing uses {sources} of `{unit}`, so the linker dropped {kernels}"
            ));
        }
    }
    if files.is_empty() && problems.is_empty() {
        problems.push(Problem(nothing_to_check(env, args, &records)?));
    }
    let mut report = reporter.report(files);
    report.units = records.iter().flat_map(|file| BuiltUnit::all(&file.record)).collect();
    report.problems.extend(problems);
    report.warnings.extend(warnings);
    Ok(report)
}

fn narrowed(record: &Record) -> Option<Error> {
    record.is_narrowed().then(|| {
        let gpus = listed(&record.native, "and");
        let what = format!(
            "`{}` was built for this machine's GPUs alone ({gpus}), and not for its list",
            record.package
        );
        Error::new(Code::CoverageGap, what)
            .note("`prefer-native` or FATBIN_NATIVE asked for that")
            .help("set FATBIN_NATIVE=0, to check and to ship the whole list")
    })
}

fn dropped_keys(package: &str, keys: &[String]) -> Option<String> {
    (!keys.is_empty()).then(|| {
        let keys = listed(keys.iter().map(|key| format!("`{key}`")), "and");
        format!("`{package}` was not checked against its {keys}, because a list from outside the workspace replaced its `archs`; unset FATBIN_ARCHS and the variables of `archs-env`, or move them under `[env]` in .cargo/config.toml")
    })
}

fn allows_sharing(file: &RecordFile) -> bool {
    file.record.allowed.iter().any(|word| word == Allowance::SharedLauncher.name())
}

/// An error for each launcher that two libraries share, with the indices of their build records. A
/// build checks only its own libraries, and a script can run several builds.
fn shared_launchers(
    records: &[RecordFile],
    together: &[BTreeSet<(usize, usize)>],
    mut gpus: BTreeSet<Capability>,
) -> Result<Vec<(Error, [usize; 2])>> {
    if gpus.is_empty() {
        gpus.extend(records.iter().flat_map(|file| &file.record.list.gpus));
    }
    let pairs = together.iter().flat_map(|units| {
        units.iter().flat_map(move |one| units.iter().map(move |other| [*one, *other]))
    });
    // If a package allows its own libraries to share a launcher, its build has already warned.
    let pairs = pairs.filter(|[one, other]| one.0 != other.0 || !allows_sharing(&records[one.0]));
    let pairs: BTreeSet<_> = pairs.filter(|[one, other]| one < other).collect();
    let (gpus, mut errors) = (Vec::from_iter(gpus), Vec::new());
    for pair in pairs {
        let units = pair.map(|(file, unit)| (&records[file], &records[file].record.units[unit]));
        let archives = units.map(|(file, unit)| file.files_of(unit));
        let ([one], [other]) = (&archives[0][..], &archives[1][..]) else { continue };
        let binaries = [Binary::open(one)?, Binary::open(other)?];
        let library = |side: usize| {
            let (file, record) = units[side];
            let name = format!("`{}` of `{}`", record.name, file.record.package);
            Library { name, record, binary: &binaries[side] }
        };
        let error = shared_launcher(&library(0), &library(1), &gpus)?;
        errors.extend(error.map(|error| (error, pair.map(|(file, _)| file))));
    }
    Ok(errors)
}

/// The GPUs to check a linked file against, if its package or the options name any.
fn package_gpus(
    env: &Env,
    args: &Args,
    asked: &Asked,
    products: &Products,
    records: &[RecordFile],
    linked: &Linked,
    warnings: &mut Vec<String>,
) -> Result<Option<PackageGpus>> {
    if let Some(at) = products.records.iter().position(|(package, _)| *package == linked.package) {
        return Ok(Some(records[at].gpus()).filter(|own| !own.list.gpus.is_empty()));
    }
    // A package can state its GPUs and leave all the compiling to its dependencies.
    let path = &linked.manifest;
    let Outline { name, has_table, .. } = Outline::read(env, path)?;
    let mut list = GpuList::default();
    if has_table {
        let env =
            &with_cargo_variables(Env::current(), &std::env::current_dir().unwrap_or_default());
        let mut config = Config::load(env, path)?.finish()?;
        config.request.require_own_archs();
        warnings.extend(
            dropped_keys(&name, &config.request.dropped_keys).filter(|it| !warnings.contains(it)),
        );
        let platform = Platform::from_here(args.cargo.target());
        let images = records.iter().flat_map(|file| file.record.images());
        list = Planner::for_built_code(env, &config, &platform, images)?.plan.listed();
    } else {
        list.min_driver = records.iter().filter_map(|file| file.record.list.min_driver).min();
    }
    if !asked.gpus.is_empty() {
        list.gpus.clone_from(&asked.gpus);
    }
    list.min_driver = asked.driver.unwrap_or(list.min_driver);
    Ok((!list.gpus.is_empty()).then_some(PackageGpus { package: name, list }))
}

/// "the kernels `a` and `b`", read from the unit's own files.
fn lost_kernels(dropped: &DroppedCode<'_>) -> Result<String> {
    let mut names = BTreeSet::new();
    for file in dropped.files() {
        for container in Binary::open(&file)?.containers()? {
            let id = fingerprint(container.bytes);
            if dropped.containers.iter().any(|container| container.id == id) {
                for image in 0..container.images().len() {
                    names.extend(container.open(image)?.image.symbols().map(str::to_owned));
                }
            }
        }
    }
    let shown = some_of(names.iter().map(|symbol| format!("`{}`", demangle(symbol))), 5);
    Ok(match names.len() {
        0 => "device variables and functions".to_owned(),
        1 => format!("the kernel {shown}"),
        _ => format!("the kernels {shown}"),
    })
}

/// The error for a build without device code: a failed check if the build uses fatbin, and
/// otherwise bad usage.
fn nothing_to_check(env: &Env, args: &Args, records: &[RecordFile]) -> Result<Error> {
    let feature = suggest_feature(env, &args.cargo.for_metadata());
    let help = |usual: &str| feature.unwrap_or(usual.to_owned());
    if records.is_empty() {
        return Err(Error::new(Code::ConfigInvalid, "nothing in this build uses fatbin").help(
            help("run `cargo fatbin init`, or name a file: `cargo fatbin verify PATH --gpu 9.0`"),
        ));
    }
    let usual = if records.iter().all(|file| file.record.is_host_only()) {
        "its libraries hold only host code, so run `verify` on a package that has kernels"
    } else {
        "check the features, and any `optional` or `only` that rules a unit out"
    };
    Ok(Error::new(Code::CoverageGap, "nothing that was built holds device code").help(help(usual)))
}
