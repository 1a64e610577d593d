//! Runs two kernels and checks them against the CPU. Without a GPU, says which GPUs they cover.

mod gpu;
mod kernels;

use std::process::ExitCode;

/// What fatbin read back from the compiled kernels.
mod cuda {
    include!(concat!(env!("OUT_DIR"), "/fatbin.rs"));
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), String> {
    let coverage = cuda::kernels::coverage();
    let how = |gpu| if coverage.uses_jit(gpu) { "JIT" } else { "SASS" };
    println!("This program holds {}.", coverage.images().join(", "));

    let Some(device) = gpu::find()? else {
        println!("There is no GPU here. It covers these compute capabilities:");
        for &gpu in coverage.gpus() {
            println!("  {:>2}.{}  {}", gpu.0, gpu.1, how(gpu));
        }
        return Ok(());
    };
    let (major, minor) = device.capability;
    let arch = gpu::compiled_arch()?;
    println!(
        "{} ({major}.{minor}) runs the code for {arch}, through {}.",
        device.name,
        how(device.capability)
    );
    check_matmul()?;
    check_histogram()
}

/// The same pseudo-random bytes on every run.
fn noise(seed: u32) -> impl Iterator<Item = u8> {
    let step = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(seed), step).map(|state| state.to_be_bytes()[0])
}

fn check_matmul() -> Result<(), String> {
    // Not a multiple of the tile size. Small whole numbers keep every sum exact in an f32.
    const SIDE: u16 = 150;
    let n = usize::from(SIDE);
    let matrix =
        |seed| -> Vec<f32> { noise(seed).take(n * n).map(|byte| f32::from(byte % 16)).collect() };
    let (a, b) = (matrix(1), matrix(2));
    let cell = |index: usize| (0..n).map(|k| a[index / n * n + k] * b[k * n + index % n]).sum();
    let expected: Vec<f32> = (0..n * n).map(cell).collect();
    compare("matmul, 150 x 150", &gpu::matmul(&a, &b, SIDE)?, &expected)
}

fn check_histogram() -> Result<(), String> {
    let bytes: Vec<u8> = noise(3).take(1_000_003).collect();
    let mut expected = [0; 256];
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    compare("histogram, 1,000,003 bytes", &gpu::histogram(&bytes)?, &expected)
}

fn compare<T: PartialEq>(what: &str, from_gpu: &[T], from_cpu: &[T]) -> Result<(), String> {
    if from_gpu != from_cpu {
        return Err(format!("{what}: the GPU and the CPU disagree"));
    }
    println!("{what}: the GPU agrees with the CPU.");
    Ok(())
}
