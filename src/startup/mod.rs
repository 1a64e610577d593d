//! The run-time check: whether this program's kernels run on this machine.

mod diagnosis;
mod linked;

use std::fmt;

use crate::coverage::JitSettings;
use crate::error::Code;
use crate::gpu::library::{Driver, NAMES};
use crate::record::Record;

/// Asks the NVIDIA driver whether this program's kernels run here, before any is launched.
///
/// Gives `Result<(), GpuError>`. `check_gpus!()` asks about every GPU that the process can see, and
/// `check_gpus!(n)` about the one with the device number `n`, a `usize`.
///
/// Use it in a package whose build script calls fatbin. It checks that package's units, and those of
/// every other crate in the program. The driver is loaded by this call, so the program still starts where there is none. It
/// calls `cuInit`, which must not come before a `fork` whose child uses CUDA.
///
/// ```ignore
/// // This compiles only in a package whose build script calls fatbin.
/// if let Err(problem) = fatbin::check_gpus!() {
///     eprintln!("{problem}");
///     std::process::exit(1);
/// }
/// ```
#[macro_export]
macro_rules! check_gpus {
    (@record) => {
        ::core::include_str!(::core::env!(
            "FATBIN_RECORD",
            "use `check_gpus!` in the package whose build script calls `fatbin::build()`"
        ))
    };
    () => {
        $crate::__check_gpus($crate::check_gpus!(@record), ::core::option::Option::None)
    };
    ($device:expr $(,)?) => {
        $crate::__check_gpus($crate::check_gpus!(@record), ::core::option::Option::Some($device))
    };
}

/// Why the program's kernels cannot run on this machine, from [`check_gpus!`].
///
/// It prints as a sentence or two for the program's user, with what they can do. `Debug` prints the
/// same, so that returning it from `main` stays readable.
#[derive(Clone)]
pub struct GpuError {
    code: Code,
    message: String,
}

impl GpuError {
    /// The stable name of the kind of problem: `"gpu-not-found"`, `"gpu-uncovered"`,
    /// `"driver-too-old"`, or for a faulty build `"coverage-gap"` or `"binary-invalid"`.
    pub fn code(&self) -> &'static str {
        self.code.name()
    }

    fn new(code: Code, message: impl Into<String>) -> Self {
        GpuError { code, message: message.into() }
    }
}

impl fmt::Display for GpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for GpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for GpuError {}

/// What [`check_gpus!`] expands to.
pub fn check_gpus(record: &str, device: Option<usize>) -> Result<(), GpuError> {
    let mut records = vec![parse(record)?];
    // If the calling package has code, its record is among the linked ones too. Do not add it
    // twice.
    let own = records[0].embedded();
    for text in linked::records().filter(|text| *text != own.trim_matches('\0')) {
        records.push(parse(text)?);
    }
    diagnosis::has_code(&records)?;
    let driver = Driver::load(NAMES).ok_or_else(diagnosis::no_driver)?;
    let version = driver.version().map_err(diagnosis::broken_driver)?;
    let gpus = driver.gpus().map_err(diagnosis::broken_driver)?;
    #[allow(clippy::disallowed_methods, reason = "this is the application, and no build to rerun")]
    let jit = JitSettings::read(|name| std::env::var_os(name));
    let check = |jit| diagnosis::machine(&records, version, jit, &gpus, device);
    // Looking for the PTX compiler loads it. So first check as if it were missing, and look for it
    // only if that check fails.
    match check(JitSettings { lacks_compiler: true, ..jit }) {
        Err(_) if !driver.lacks_jit_compiler() => check(jit),
        result => result,
    }
}

fn parse(record: &str) -> Result<Record, GpuError> {
    Record::parse(record).map_err(|error| {
        let what = error.what();
        let message = format!("This program was built wrongly ({what}). Tell its supplier.");
        GpuError::new(Code::BinaryInvalid, message)
    })
}
