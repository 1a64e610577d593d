use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut, LaunchConfig, sys};
use nbody::{kernels, ops};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if !unsafe { sys::is_culib_present() } {
        println!("no GPU; `scale<f32>` is {}", ops::sim::scale(ops::DType::F32).unwrap().symbol());
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let (sim, s) = (ops::Sim::load(&context)?, context.default_stream());
    sim.TAPS().write(&s, &[1.0 / 9.0; 9])?;

    let n = 4096;
    let start = ops::float4 { x: 1.0, y: 0.5, z: 0.0, w: 1.0 };
    let (mut pos, mut vel) = (s.clone_htod(&[start; 4096])?, s.clone_htod(&[start; 4096])?);
    let (mut out, mut halves) = (s.alloc_zeros(4096)?, s.alloc_zeros(4096)?);
    let (mut sum, mut hist) = (s.alloc_zeros(1)?, s.alloc_zeros::<u32>(64)?);
    let gravity = ops::float3 { x: 0.0, y: 0.0, z: -9.8 };
    let params = ops::Params { dt: 0.01, softening: 0.0, n, gravity };
    let config = LaunchConfig::for_num_elems(n);
    let tiled = LaunchConfig { shared_mem_bytes: (1024 + 8) * 4, ..config };
    let bounded = LaunchConfig { grid_dim: (n / 256, 1, 1), block_dim: (256, 1, 1), ..config };
    unsafe {
        sim.scale::<f32>(&s, config, &mut out, 2.0, n)?;
        sim.scale::<ops::f16>(&s, config, &mut halves, 2.0, n)?;
        sim.step(&s, config, &mut pos, &mut vel, params)?;
        sim.smooth(&s, tiled, &pos.transmute::<f32>(4096).unwrap(), &mut out, n)?;
        sim.energy(&s, bounded, &vel, &mut sum, n)?;
        let (x, guard) = out.device_ptr_mut(&s);
        assert_eq!(kernels::launch_clamp(x as _, n, 0.0, 1.0, s.cu_stream()), 0);
        drop(guard);
        let ((x, _x), (h, _h)) = (out.device_ptr(&s), hist.device_ptr_mut(&s));
        let range = kernels::Range { lo: 0.0, hi: 1.0, bins: 64 };
        assert_eq!(kernels::launch_hist(x as _, h as _, n, range, s.cu_stream()), 0);
    }
    println!("{:?} {:?}", s.clone_dtoh(&sum)?, s.clone_dtoh(&hist)?);
    Ok(())
}
