//! A benchmark for a machine with a GPU: a launch through a generated method, beside cudarc's own.

use std::time::Instant;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use nbody::ops::{self, Kernel};

const LAUNCHES: u32 = 500;
const ROUNDS: usize = 401;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let (sim, stream) = (ops::Sim::load(&context)?, context.default_stream());
    let (function, mut values) =
        (sim.function(ops::sim::ScaleF32::ID)?, stream.alloc_zeros::<f32>(32)?);
    let (config, mut times) = (LaunchConfig::for_num_elems(32), [Vec::new(), Vec::new()]);
    // The two take turns, and each round is short enough for the stream's queue.
    for round in 0..2 * ROUNDS {
        let (start, is_generated) = (Instant::now(), round % 2 == 0);
        for _ in 0..LAUNCHES {
            if is_generated {
                unsafe { sim.scale::<f32>(&stream, config, &mut values, 2.0, 32) }?;
            } else {
                let mut launch = stream.launch_builder(function);
                unsafe { launch.arg(&mut values).arg(&2.0_f32).arg(&32_u32).launch(config) }?;
            }
        }
        times[round % 2].push(start.elapsed() / LAUNCHES);
        stream.synchronize()?;
    }
    let [generated, own] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    println!(
        "generated {generated:?}, cudarc's own {own:?}, ratio {:.3}",
        generated.div_duration_f64(own)
    );
    Ok(())
}
