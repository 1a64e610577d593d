mod cuda {
    include!(concat!(env!("OUT_DIR"), "/fatbin.rs"));
}

extern "C" {
    fn total(out: *mut i32) -> i32;
}

fn main() {
    // SAFETY: with a null pointer it launches nothing.
    assert_eq!(unsafe { total(std::ptr::null_mut()) }, 16);

    let code: &'static cuda::Coverage = cuda::kernels::coverage();
    let (images, gpus): (&[&str], &[(i32, i32)]) = (code.images(), code.gpus());
    assert!(images.contains(&"sm_90a") && gpus.contains(&(7, 5)));
    assert!(code.runs_on((7, 5)) && code.uses_jit((7, 5)) && code.has_kernel((8, 0), "fill"));
    assert_eq!(
        (code.kernels((8, 0)), code.oldest_driver((5, 0))),
        (&["_Z4fillPi"][..], None::<(i32, i32)>)
    );
    let limits: [Option<u32>; 2] =
        [code.max_threads((8, 0), "fill"), code.max_shared((8, 0), "fill")];
    assert_eq!(limits, [Some(1024), Some(163 << 10)]);

    let files: &[&cuda::Fatbin] = cuda::ops::files();
    let bytes: &'static [u8] = cuda::ops::MODULE.bytes();
    assert!(
        files[0].name() == "module" && files[0].coverage().runs_on((8, 0)) && !bytes.is_empty()
    );
    #[cfg(fatbin_unit = "hopper")]
    assert!(!std::hint::black_box(cuda::hopper::MODULE.bytes()).is_empty());
    std::hint::black_box(bytes);

    let checks: [Result<(), fatbin::GpuError>; 2] = [fatbin::check_gpus!(), fatbin::check_gpus!(0)];
    for problem in checks.into_iter().filter_map(Result::err) {
        let code: &'static str = problem.code();
        let problem: Box<dyn std::error::Error + Send + Sync> = problem.into();
        println!("{code}: {problem}");
    }
}
