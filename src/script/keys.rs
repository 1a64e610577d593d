//! The builder's methods for the package's keys, and for the keys that a unit has too.

use std::path::Path;

use super::{Build, Unit};

impl Build {
    /// What to compile, such as `["80", "90a", "120?"]`. `FATBIN_ARCHS` still replaces it.
    pub fn archs(&mut self, archs: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.plan_keys().list("archs", archs);
        self
    }

    /// Other tools' environment variables that may replace the archs, such as
    /// `["CUDA_COMPUTE_CAP"]`.
    pub fn archs_env(&mut self, variables: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.plan_keys().list("archs-env", variables);
        self
    }

    /// With `true`, a machine that has GPUs builds for those alone. `FATBIN_NATIVE` overrides it.
    pub fn prefer_native(&mut self, always: bool) -> &mut Self {
        self.plan_keys().flag("prefer-native", always);
        self
    }

    /// Like [`prefer_native`](Self::prefer_native), in dev builds only.
    pub fn prefer_native_in_dev(&mut self) -> &mut Self {
        self.plan_keys().text("prefer-native", "dev");
        self
    }

    /// Which targets get PTX: `"auto"`, `"highest"`, `"all"`, `"none"`, or a list such as `"75,90"`.
    pub fn ptx(&mut self, policy: &str) -> &mut Self {
        self.plan_keys().text("ptx", policy);
        self
    }

    /// More GPUs that must be covered, such as `["T4", "12.1"]`.
    pub fn gpus(&mut self, gpus: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.plan_keys().list("gpus", gpus);
        self
    }

    /// The oldest driver on which the GPUs must work, such as `"12.4"`.
    pub fn min_driver(&mut self, version: &str) -> &mut Self {
        self.plan_keys().text("min-driver", version);
        self
    }

    /// A requirement on nvcc, such as `">=12.4"`, which also chooses among installed toolkits.
    pub fn toolkit(&mut self, requirement: &str) -> &mut Self {
        self.plan_keys().text("toolkit", requirement);
        self
    }

    /// What the build requires of this machine's GPUs: `"any"` or `"all"` of them must be covered,
    /// a gap only draws a warning with `"warn"`, and `"ignore"` checks nothing.
    pub fn local_gpu(&mut self, policy: &str) -> &mut Self {
        self.plan_keys().text("local-gpu", policy);
        self
    }

    /// With `false`, images are stored as plain nvcc stores them, which leaves most SASS uncompressed.
    pub fn compress(&mut self, is_on: bool) -> &mut Self {
        self.plan_keys().flag("compress", is_on);
        self
    }

    /// How libraries link the CUDA runtime: `"static"`, `"shared"` or `"none"`. `FATBIN_CUDART`
    /// overrides `"static"` and `"shared"`.
    pub fn cudart(&mut self, linkage: &str) -> &mut Self {
        self.plan_keys().text("cudart", linkage);
        self
    }

    /// Adds libraries to link, such as `["cublas", "cuda"]`.
    pub fn link(&mut self, libraries: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.plan_keys().list("link", libraries);
        self
    }

    /// Turns these errors into warnings for this package, such as `["dependency-gap"]`.
    pub fn allow(&mut self, checks: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.plan_keys().list("allow", checks);
        self
    }
}

/// `flags`, `include` and `defines`. They do not change the plan.
macro_rules! option_methods {
    ($type:ty) => {
        impl $type {
            /// Adds a folder in which to look for headers.
            pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
                self.includes([folder])
            }

            /// Adds folders in which to look for headers.
            pub fn includes(
                &mut self,
                folders: impl IntoIterator<Item = impl AsRef<Path>>,
            ) -> &mut Self {
                self.given.paths("include", folders);
                self
            }

            /// Adds the header folder that an environment variable names, such as
            /// `DEP_SPPARK_ROOT`. If `subdir` is not empty, that subfolder is added instead.
            pub fn include_env(&mut self, variable: &str, subdir: &str) -> &mut Self {
                self.given.table("include", &[("env", variable), ("subdir", subdir)]);
                self
            }

            /// Adds a header folder from a git repository: `subdir` of the commit whose full id is
            /// `rev`. The commit is fetched once for each user. If the environment variable
            /// `variable` is set, the checkout that it names is used instead.
            pub fn include_git<'a>(
                &mut self,
                url: &str,
                rev: &str,
                subdir: &str,
                variable: impl Into<Option<&'a str>>,
            ) -> &mut Self {
                let mut table = vec![("git", url), ("rev", rev), ("subdir", subdir)];
                table.extend(variable.into().map(|name| ("env", name)));
                self.given.table("include", &table);
                self
            }

            /// Defines a macro, with a value or with `None`.
            pub fn define<'a>(
                &mut self,
                name: &str,
                value: impl Into<Option<&'a str>>,
            ) -> &mut Self {
                self.defines([value
                    .into()
                    .map_or(name.to_owned(), |value| format!("{name}={value}"))])
            }

            /// Defines macros, each written as `NAME` or `NAME=VALUE`.
            pub fn defines(
                &mut self,
                defines: impl IntoIterator<Item = impl AsRef<str>>,
            ) -> &mut Self {
                self.given.list("defines", defines);
                self
            }

            /// Adds one argument for nvcc.
            pub fn flag(&mut self, flag: impl AsRef<str>) -> &mut Self {
                self.flags([flag])
            }

            /// Adds arguments for nvcc. Each string is one argument.
            pub fn flags(&mut self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
                self.given.list("flags", flags);
                self
            }
        }
    };
}

option_methods!(Build);
option_methods!(Unit);
