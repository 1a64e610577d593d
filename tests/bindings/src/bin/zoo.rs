//! Calls everything in cuda/forms.cu, and on a GPU of 8.0 or later everything in zoo/ too.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg, sys};
use nbody::kernels;
use nbody::zoo::{self, DType, Kernel};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

const ONE: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

fn main() -> Result {
    let (mode, mut out) = (kernels::Mode::Fast, [0; 2]);
    let options = kernels::Options { dt: 0.0, sizes: [1000; 6], next: null_mut(), mode };
    let pair = kernels::Pair { a: 20, b: 300.0 };
    unsafe {
        assert_eq!(kernels::forms_sum(options, &pair, pair, null(), out.as_mut_ptr(), 50_000), 0);
        assert_eq!((out[0], CStr::from_ptr(kernels::forms_name())), (51_324, c"forms"));
        assert_eq!(kernels::run_f16(null(), kernels::f16(0), 7), 7);
    }
    assert_eq!(zoo::families::fill(DType::F8E4M3).unwrap().symbol(), "fill_f8_e4m3");
    assert_eq!(zoo::families::cast(DType::F32, DType::F32), None);
    assert_eq!(zoo::types::ATwin::ID.symbol(), "_ZN1a4twinEPi");
    if unsafe { sys::is_culib_present() } {
        on_gpu()?;
    }
    println!("all is well");
    Ok(())
}

fn on_gpu() -> Result {
    let context = CudaContext::new(0)?;
    let (types, s) = (zoo::Types::load(&context)?, context.new_stream()?);
    let families = zoo::Families::load(&context)?;
    let (mut int, mut long) = (s.alloc_zeros::<i32>(1)?, s.alloc_zeros::<i64>(1)?);
    let (one, floats) = (zoo::f16(0x3c00), s.clone_htod(&[1.0_f32, 2.0, 3.0, 4.0, 5.0])?);
    let inner = zoo::Inner { v: zoo::float3 { x: 0.0, y: 0.0, z: 0.0 }, c: 2 };
    let grid = [[0; 3], [0, 0, 1]];
    let params = zoo::Params { n: 4, r#in: [inner; 2], p: null(), r#type: true, grid, h: one };
    unsafe {
        let (mode, plain, pair) =
            (zoo::Mode::Fast, zoo::Plain::Down, zoo::__half2 { x: one, y: one });
        let (bf, f8, dims) =
            (zoo::bf16(0x3f80), zoo::f8e4m3(0x38), zoo::dim3 { x: 0, y: 0, z: 100 });
        types
            .scalars(&s, ONE, &mut long, mode, plain, true, 10, -2, 1e3, one, bf, f8, pair, dims)?;
        assert_eq!(s.clone_dtoh(&long)?, [1116]);

        types.current().write(&s, &params)?;
        let (either, bits) = (zoo::Either([8, 0, 0, 0]), zoo::Bits([1 << 3, 0, 0, 0]));
        let (packed, result) = (zoo::Packed([0, 32, 0, 0, 0]), zoo::TypesResult { code: 64 });
        types.structs(&s, ONE, &mut int, params, either, bits, packed, result)?;
        assert_eq!((s.clone_dtoh(&int)?[0], types.counter().read(&s)?), (113, 1));

        let (nodes, nothing) =
            (s.clone_htod(&[zoo::Node { next: null_mut(), value: 3 }])?, null_mut::<u8>());
        types.pointers(
            &s,
            ONE,
            &mut int,
            null::<u8>(),
            Some(&nodes),
            nothing,
            nothing,
            null_mut(),
        )?;
        assert_eq!(s.clone_dtoh(&int)?, [104]);

        let derived = zoo::Derived { base: zoo::Base { first: 1 }, modes: [mode; 2] };
        let mixed = zoo::Mixed { p: null_mut(), anonymous1: zoo::Mixed_anonymous1([20, 0, 0, 0]) };
        let (mixed, (letter, mask)) = (s.clone_htod(&[mixed])?, (zoo::Letter::A, zoo::Mask::All));
        types.table().write(&s, &(floats.device_ptr(&s).0 as _))?;
        types.renamed(
            &s,
            ONE,
            &mut int,
            derived,
            letter,
            mask,
            zoo::context_::Current,
            &mixed,
            null::<u8>(),
        )?;
        assert_eq!(s.clone_dtoh(&int)?, [23]);

        // This needs the opt-in, and is more than the listed 7.5 has, which a debug build says once.
        for _ in 0..2 {
            types.tiled(
                &s,
                LaunchConfig { shared_mem_bytes: 81_920, ..ONE },
                &mut int.slice_mut(..),
            )?;
        }
        assert_eq!(s.clone_dtoh(&int)?, [5]);
        let refusal = types.turing(&s, ONE, &mut int).unwrap_err().to_string();
        assert!(
            refusal.starts_with(
                "the kernel `turing` of `types` is missing or has an empty body on GPU "
            ),
            "{refusal}"
        );

        let mut total = s.alloc_zeros::<f64>(1)?;
        families.sum::<f32, 4, false>(&s, ONE, &floats.slice(1..), &mut total)?;
        families.cast::<f32, i64>(&s, ONE, &floats.slice(4..), &mut long)?;
        assert_eq!((s.clone_dtoh(&total)?, s.clone_dtoh(&long)?), (vec![14.0], vec![5]));
        let fill = families.function(zoo::families::fill(DType::I64).unwrap())?;
        s.launch_builder(fill).arg(&mut long).arg(&9_i64).launch(ONE)?;
        assert_eq!(s.clone_dtoh(&long)?, [9]);
    }
    for &kernel in zoo::types::KERNELS.iter().filter(|kernel| kernel.name() != "turing") {
        let function = types.function(kernel)?.cu_function();
        let actual = (0..).map_while(|index| {
            let (mut offset, mut size) = (0, 0);
            let status =
                unsafe { sys::cuFuncGetParamInfo(function, index, &mut offset, &mut size) };
            status.result().ok().map(|()| (offset, size))
        });
        assert_eq!(Vec::from_iter(actual), kernel.parameters(), "{}", kernel.name());
    }
    Ok(())
}
