//! The platforms of a build.

/// The machine that builds, and the one that the code is for, as Rust target names.
#[derive(Clone, Debug)]
pub(crate) struct Platform {
    pub host: String,
    pub target: String,
    /// The C runtime is linked statically.
    pub crt_static: bool,
}

fn processor(name: &str) -> &str {
    name.split('-').next().unwrap_or_default()
}

impl Platform {
    /// This machine, building for `target` or for itself.
    pub fn from_here(target: Option<&str>) -> Self {
        let system = if cfg!(windows) { "pc-windows-msvc" } else { "unknown-linux-gnu" };
        let host = format!("{}-{system}", std::env::consts::ARCH);
        Platform { target: target.unwrap_or(&host).to_owned(), host, crt_static: false }
    }

    pub fn processor(&self) -> &str {
        processor(&self.target)
    }

    pub fn is_windows(&self) -> bool {
        self.target.contains("-windows")
    }

    pub fn is_msvc(&self) -> bool {
        self.target.ends_with("-msvc")
    }

    /// Whether the result cannot run on this machine. A target that differs only in its C library,
    /// such as musl, is not a cross build.
    pub fn is_cross(&self) -> bool {
        self.processor() != processor(&self.host)
            || self.is_windows() != self.host.contains("-windows")
    }

    pub fn has_jetsons(&self) -> bool {
        self.processor() == "aarch64"
    }
}
