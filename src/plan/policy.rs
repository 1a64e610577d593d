//! Which targets get PTX.

use super::entries::RequestedTargets;
use super::{PackagePlan, Targets};
use crate::arch::Arch;
use crate::plan::PtxPolicy;

impl PackagePlan {
    /// The images for `requested`: those spelt out, and the PTX that the request's policy adds.
    pub(super) fn apply_policy(&self, requested: &RequestedTargets) -> Targets {
        self.apply(&self.request.ptx, requested)
    }

    pub(super) fn apply(&self, policy: &PtxPolicy, requested: &RequestedTargets) -> Targets {
        let mut targets = Targets {
            sass: requested
                .iter()
                .filter(|(_, target)| target.sass)
                .map(|(arch, _)| *arch)
                .collect(),
            ptx: requested.iter().filter(|(_, target)| target.ptx).map(|(arch, _)| *arch).collect(),
        };
        let open: Vec<Arch> = requested
            .iter()
            .filter(|(_, target)| target.open_to_ptx)
            .map(|(arch, _)| *arch)
            .collect();
        // Only plain PTX reaches later generations, which is what a fallback is for.
        let plain = || open.iter().copied().filter(|arch| arch.is_plain());
        match policy {
            PtxPolicy::None | PtxPolicy::List(_) => {}
            PtxPolicy::All => targets.ptx.extend(&open),
            PtxPolicy::Highest => targets.ptx.extend(plain().next_back()),
            PtxPolicy::Auto => {
                targets.ptx.extend(plain().next_back());
                // In ascending order, so that PTX added for one hole also closes those above it.
                for &gpu in &self.known {
                    if !targets.cover(gpu, self.toolkit.release) {
                        targets.ptx.extend(plain().rfind(|arch| arch.ptx_fits(gpu)));
                    }
                }
            }
        }
        targets
    }
}
