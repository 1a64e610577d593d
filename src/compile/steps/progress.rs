//! Which of a job's steps have run. After a failure, more of them are run to diagnose it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::graph::{Step, Tool};
use super::{JobSteps, Ran};
use crate::arch::Arch;
use crate::compile::diagnose::{Failed, Stopped};

pub(in crate::compile) struct Progress<'a> {
    pub steps: Arc<JobSteps<'a>>,
    /// The result of each step that has succeeded.
    pub ran: Vec<Option<Ran>>,
    /// The steps that have reported a fault in the source.
    pub failed: BTreeMap<usize, Failed>,
    /// The steps that have been queued.
    pub released: BTreeSet<usize>,
}

impl<'a> Progress<'a> {
    pub fn new(steps: JobSteps<'a>) -> Self {
        let ran = steps.graph.steps.iter().map(|_| None).collect();
        Progress { steps: Arc::new(steps), ran, failed: BTreeMap::new(), released: BTreeSet::new() }
    }

    /// The failure of a step that all archs share, if there is one, and whether only the host code
    /// has the error. No choice of archs would fix such a failure, so cicc and ptxas are not run to
    /// explain it.
    pub fn host_failure(&self) -> Option<(Failed, bool)> {
        let is_front_end = |step: &Step| {
            step.arch.is_none() && matches!(step.tool, Tool::Preprocessor | Tool::Cudafe)
        };
        let steps = &self.steps.graph.steps;
        if let Some((_, failed)) =
            self.failed.iter().find(|(at, _)| steps[**at].tool == Tool::HostCompiler)
        {
            return Some((failed.clone(), true));
        }
        let (tool, failed) = self.complete(is_front_end)?.err()?;
        // cudafe++ parses the kernels too, so its errors may be in device code. Only a preprocessor
        // error can be shown to be in the host code alone, by preprocessing for each arch.
        let is_device_text = |step: &Step| step.arch.is_some() && step.tool == Tool::Preprocessor;
        let is_host_only =
            tool == Tool::Preprocessor && matches!(self.complete(is_device_text), Some(Ok(())));
        Some((failed, is_host_only))
    }

    /// Whether the device code compiles for one arch. `None` if the steps cannot tell, as when they all
    /// succeed but `last_tool` is not among them.
    pub fn outcome(&self, arch: Arch, last_tool: Tool) -> Option<Result<(), Failed>> {
        let is_own = |step: &Step| step.arch.as_deref().and_then(Arch::from_name) == Some(arch);
        let outcome = self.complete(is_own)?.map_err(|(_, failed)| failed);
        let has_tool =
            self.steps.graph.steps.iter().any(|step| is_own(step) && step.tool == last_tool);
        (has_tool || outcome.is_err()).then_some(outcome)
    }

    /// Performs the `wanted` steps that have not run, up to the first that fails. `None` if that failure
    /// is not the source's fault.
    fn complete(&self, wanted: impl Fn(&Step) -> bool) -> Option<Result<(), (Tool, Failed)>> {
        for (index, step) in self.steps.graph.steps.iter().enumerate() {
            if !wanted(step) || self.ran[index].is_some() {
                continue;
            }
            let known =
                self.failed.get(&index).map(|failed| Err(Stopped::Compiler(failed.clone())));
            match known.unwrap_or_else(|| self.steps.perform(index, &[], 1)) {
                Ok(_) => {}
                Err(Stopped::Compiler(failed)) if failed.blames_source() => {
                    return Some(Err((step.tool, failed)));
                }
                Err(_) => return None,
            }
        }
        Some(Ok(()))
    }
}
