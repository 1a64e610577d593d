//! The `min-driver` that a new table's toolkit implies.

use std::path::Path;

use crate::arch::{CudaVersion, Platform};
use crate::cli::toolkit::default_release;
use crate::config::{Config, Given, with_cargo_variables};
use crate::error::Result;
use crate::script::Planner;
use crate::sys::Env;
use crate::toolkit::{INSTALLABLE, Toolkit};

pub(super) struct MinDriver {
    pub driver: CudaVersion,
    release: CudaVersion,
}

impl MinDriver {
    /// The oldest driver that the package will need once its table lists `archs`.
    pub fn implied(env: &Env, manifest: &Path, archs: &[String]) -> Result<Self> {
        let mut given = Given::default();
        given.list("archs", archs);
        let load = |env: &Env| Config::load_with(env, manifest, &given, None);
        // FATBIN_ARCHS in the shell makes a build ignore `min-driver`, so it does not count here. A
        // list in the workspace's `[env]` must meet `min-driver`, so it does.
        let shell = env.without(&["FATBIN_ARCHS"]).with_var("FATBIN_NATIVE", "0");
        let own = load(&shell)?;
        let env = &with_cargo_variables(shell, &manifest.with_file_name(""));
        let release = match Toolkit::find(env, own.toolkit.as_ref()) {
            Ok(toolkit) => toolkit.release(),
            Err(_) => default_release(env)?,
        };
        let mut driver = CudaVersion::new(release.major, 0);
        for config in [own, load(env)?] {
            // Without a GPU, `native` cannot be planned. That loses nothing: it gives PTX only to a
            // GPU whose first driver is newer than the toolkit.
            let planner = Planner::for_release(env, &config, &Platform::from_here(None), release);
            let Ok(planner) = planner else { continue };
            let mut units = vec![planner.plan.whole("")];
            units.extend(config.units.iter().filter_map(|unit| planner.unit(unit).ok()?));
            driver = driver.max(planner.plan.implied_driver(&units));
        }
        Ok(MinDriver { driver, release })
    }

    /// The lines of a comment that says which drivers the build excludes, and how to support them.
    pub fn explanation(&self) -> Vec<String> {
        let MinDriver { driver, release } = *self;
        let left_out = match driver.minor {
            0 => format!("on no CUDA {} driver", driver.major - 1),
            _ => format!("on no driver before CUDA {driver} where a GPU gets only PTX"),
        };
        let mut lines = vec![format!("Built with CUDA {release}, this runs {left_out}.")];
        if driver.minor > 0 {
            lines
                .push("To reach older drivers, give every GPU SASS and lower `min-driver`.".into());
        } else if let Some(older) = INSTALLABLE.iter().rfind(|it| it.major < release.major) {
            lines.push(format!(
                "To reach older drivers, run `cargo fatbin toolkit install {older}`, set NVCC to the path"
            ));
            lines.push("that it prints, and lower `min-driver`.".into());
        }
        lines
    }
}
