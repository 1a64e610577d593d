//! Safe wrappers around the functions in cuda/.

use std::ffi::{CStr, c_int};

use crate::kernels::{
    self, gpu_compiled_arch, gpu_error_text, gpu_find, gpu_histogram, gpu_matmul,
};

pub struct Device {
    pub name: String,
    pub capability: (i32, i32),
}

fn check(status: c_int) -> Result<(), String> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: CUDA returns a static string for any number.
    let text = unsafe { CStr::from_ptr(gpu_error_text(status)) };
    Err(format!("CUDA error {status}: {}", text.to_string_lossy()))
}

/// The first GPU, if there is one.
pub fn find() -> Result<Option<Device>, String> {
    let (mut device, mut found) = (kernels::Device { name: [0; 256], major: 0, minor: 0 }, 0);
    // SAFETY: both pointers are to live values of the types that device.cu declares.
    check(unsafe { gpu_find(&mut device, &mut found) })?;
    let name = device.name.map(|c| c.to_ne_bytes()[0]);
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    Ok((found != 0)
        .then(|| Device { name: name.into_owned(), capability: (device.major, device.minor) }))
}

/// The arch that the running code was compiled for, such as 90.
pub fn compiled_arch() -> Result<i32, String> {
    let mut arch = 0;
    // SAFETY: the function writes one int.
    check(unsafe { gpu_compiled_arch(&mut arch) }).map(|()| arch)
}

/// Multiplies two `n` by `n` matrices.
pub fn matmul(a: &[f32], b: &[f32], n: u16) -> Result<Vec<f32>, String> {
    let mut product = vec![0.0; usize::from(n).pow(2)];
    assert!(a.len() == product.len() && b.len() == product.len());
    // SAFETY: each of the three holds n * n floats.
    check(unsafe { gpu_matmul(a.as_ptr(), b.as_ptr(), product.as_mut_ptr(), n.into()) })
        .map(|()| product)
}

pub fn histogram(bytes: &[u8]) -> Result<[u32; 256], String> {
    let mut counts = [0; 256];
    // SAFETY: the function reads `bytes.len()` bytes and writes 256 counts.
    check(unsafe { gpu_histogram(bytes.as_ptr(), bytes.len(), counts.as_mut_ptr()) })
        .map(|()| counts)
}
