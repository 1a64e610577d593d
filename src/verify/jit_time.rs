//! How long a GPU that gets PTX waits while the driver compiles it.

use std::fmt;
use std::time::Duration;

use crate::arch::ImageKind;
use crate::coverage::{Judgement, Program, Way};
use crate::read::Container;

/// The speed of the driver's JIT compiler, which is a copy of ptxas. That took 0.9 to 3.3 s for
/// each megabyte of PTX in candle's modules and in Thrust's sort (CUDA 13.0, compute_80 for sm_90).
/// An estimate from the size is the same on every run, and needs no toolkit.
const PTX_BYTES_A_SECOND: f64 = 500_000.0;

/// An estimate of the time that JIT takes when the driver's own cache is empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JitTime(pub Duration);

impl JitTime {
    /// `None` unless the program runs on the GPU, and some of it through PTX.
    /// `containers` are those of the program, in its order.
    pub fn of(
        containers: &[Container<'_>],
        program: &Program,
        judgement: &Judgement,
    ) -> Option<Self> {
        let choices = judgement.runs().filter(|run| run.way != Way::Sass)?.choices.iter();
        let ptx = choices.filter(|&&it| matches!(program.image(it).kind, ImageKind::Ptx(..)));
        let sizes = ptx.map(|it| containers[it.container].sizes()[it.image].uncompressed);
        let bytes = sizes.reduce(u64::saturating_add)?;
        Some(JitTime(Duration::from_secs_f64(bytes as f64 / PTX_BYTES_A_SECOND)))
    }
}

impl fmt::Display for JitTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs_f64() {
            ..1.0 => f.write_str("under 1 s"),
            seconds => write!(f, "about {seconds:.0} s"),
        }
    }
}
