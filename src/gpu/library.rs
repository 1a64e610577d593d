//! Asking the driver's own library, in this process.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::Library;

use super::Gpu;
use crate::arch::{Capability, CudaVersion};
use crate::coverage::JitSettings;

/// The names to try, in order. The unversioned `libcuda.so` is left out: it is often the toolkit's
/// stub, and no program loads it at run time.
pub(crate) const NAMES: &[&str] = if cfg!(windows) {
    &["nvcuda.dll"]
} else {
    &["libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"]
};

const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
/// Far beyond any machine. It bounds the work if a broken driver answers nonsense.
const MOST_GPUS: c_int = 1024;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DriverError(pub c_int);

impl DriverError {
    /// The library is the stand-in that toolkits ship for linking.
    pub const STUB: DriverError = DriverError(34);
    pub const NO_DEVICE: DriverError = DriverError(100);
    const UNKNOWN: DriverError = DriverError(999);

    fn check(result: c_int) -> Result<(), DriverError> {
        if result == 0 { Ok(()) } else { Err(DriverError(result)) }
    }
}

/// Prints a sentence that ends with the fix.
impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (meaning, fix) = match self.0 {
            34 => (
                "is a toolkit's stub, not a driver",
                "take the `stubs` folder out of LD_LIBRARY_PATH",
            ),
            100 => (
                "sees no GPU",
                "check CUDA_VISIBLE_DEVICES, and start a container with `--gpus all`",
            ),
            802 => ("is not ready", "start nvidia-fabricmanager, in the driver's own version"),
            803 => (
                "does not match the kernel module",
                "restart the machine to finish the driver's update; in a container, remove an old `cuda-compat` from LD_LIBRARY_PATH",
            ),
            804 => (
                "comes from a forward-compatibility package that this GPU does not support",
                "remove cuda-compat, or update the driver",
            ),
            _ => ("fails", "see what `nvidia-smi` says, and restart or reinstall the driver"),
        };
        write!(f, "the CUDA driver library {meaning} (error {}); {fix}", self.0)
    }
}

/// The loaded driver library. It is never unloaded, because it starts threads of its own.
pub(crate) struct Driver {
    get_version: unsafe extern "system" fn(*mut c_int) -> c_int,
    init: unsafe extern "system" fn(c_uint) -> c_int,
    get_count: unsafe extern "system" fn(*mut c_int) -> c_int,
    get_device: unsafe extern "system" fn(*mut c_int, c_int) -> c_int,
    get_attribute: unsafe extern "system" fn(*mut c_int, c_int, c_int) -> c_int,
    get_name: unsafe extern "system" fn(*mut c_char, c_int, c_int) -> c_int,
}

impl Driver {
    /// The first of `names` that loads and has the driver's functions.
    pub fn load(names: &[impl AsRef<OsStr>]) -> Option<Driver> {
        // SAFETY: loading runs the library's initialisers, which any CUDA program here would run.
        // The fields have the types that cuda.h declares, and the library outlives them.
        names.iter().find_map(|name| unsafe {
            let library = ManuallyDrop::new(Library::new(name.as_ref()).ok()?);
            Some(Driver {
                get_version: *library.get(c"cuDriverGetVersion").ok()?,
                init: *library.get(c"cuInit").ok()?,
                get_count: *library.get(c"cuDeviceGetCount").ok()?,
                get_device: *library.get(c"cuDeviceGet").ok()?,
                get_attribute: *library.get(c"cuDeviceGetAttribute").ok()?,
                get_name: *library.get(c"cuDeviceGetName").ok()?,
            })
        })
    }

    /// The newest CUDA release that the driver supports. This touches no GPU.
    pub fn version(&self) -> Result<CudaVersion, DriverError> {
        // SAFETY: the function writes one int.
        let number = ask(|out| unsafe { (self.get_version)(out) })?;
        let number =
            u32::try_from(number).ok().filter(|n| *n >= 1000).ok_or(DriverError::UNKNOWN)?;
        Ok(CudaVersion::from_number(number))
    }

    /// Starts the driver, which a broken one may never finish, and describes each GPU that
    /// CUDA_VISIBLE_DEVICES leaves visible.
    pub fn gpus(&self) -> Result<Vec<Result<Gpu, DriverError>>, DriverError> {
        // SAFETY: the flags must be 0.
        DriverError::check(unsafe { (self.init)(0) })?;
        // SAFETY: the function writes one int.
        let count = ask(|out| unsafe { (self.get_count)(out) })?;
        Ok((0..count.min(MOST_GPUS)).map(|ordinal| self.gpu(ordinal)).collect())
    }

    fn gpu(&self, ordinal: c_int) -> Result<Gpu, DriverError> {
        // SAFETY: the function writes one int.
        let device = ask(|out| unsafe { (self.get_device)(out, ordinal) })?;
        let attribute = |which| {
            // SAFETY: the function writes one int.
            let value = ask(|out| unsafe { (self.get_attribute)(out, which, device) })?;
            u32::try_from(value).map_err(|_| DriverError::UNKNOWN)
        };
        let major = attribute(COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(COMPUTE_CAPABILITY_MINOR)?;
        let capability = Capability::new(major, minor).ok_or(DriverError::UNKNOWN)?;
        Ok(Gpu { capability, name: self.name(device) })
    }

    fn name(&self, device: c_int) -> Option<String> {
        let mut buffer = [0_u8; 256];
        // SAFETY: the function writes at most the given number of bytes, which leaves a final zero.
        DriverError::check(unsafe { (self.get_name)(buffer.as_mut_ptr().cast(), 255, device) })
            .ok()?;
        let name = CStr::from_bytes_until_nul(&buffer).ok()?.to_string_lossy();
        Some(name.replace(char::is_control, " ").trim().to_owned()).filter(|name| !name.is_empty())
    }

    /// Whether the driver's PTX compiler is known to be missing, as in a container that was given only
    /// libcuda. Windows and WSL keep it where only the driver can find it.
    pub fn lacks_jit_compiler(&self) -> bool {
        // SAFETY: as for the driver library, which loads this one itself.
        let loads = |path: &Path| unsafe { Library::new(path) }.is_ok();
        let Some(driver) = self.path().filter(|_| !Path::new("/usr/lib/wsl").exists()) else {
            return false;
        };
        // On NixOS, only the driver library's own RUNPATH leads to its folder.
        !loads(JitSettings::COMPILER.as_ref())
            && !loads(&driver.with_file_name(JitSettings::COMPILER))
    }

    /// The path of the loaded driver library. Always `None` outside Linux.
    fn path(&self) -> Option<PathBuf> {
        let address = self.init as usize;
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        maps.lines().find_map(|line| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
            (start?..end?).contains(&address).then_some(line[line.find('/')?..].into())
        })
    }
}

/// Calls a function that answers through a pointer.
fn ask(function: impl FnOnce(*mut c_int) -> c_int) -> Result<c_int, DriverError> {
    let mut answer = 0;
    DriverError::check(function(&raw mut answer))?;
    Ok(answer)
}
