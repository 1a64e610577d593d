//! The wording that the text and Markdown reports share.

use super::{FileReport, Row, image_names};
use crate::arch::{ImageKind, familiar_cards};
use crate::coverage::{Cause, Verdict, Way};
use crate::error::{listed, some_of};

pub(super) const HEADINGS: [&str; 5] = ["GPU", "cards", "runs", "oldest driver", "error"];
const KERNELS_SHOWN: usize = 3;
const NAME_SHOWN: usize = 60;

/// A verdict as a table's cell, with the image that runs.
pub(in crate::cli) fn how_it_runs(verdict: Verdict, image: Option<ImageKind>) -> String {
    let word = match verdict {
        Verdict::Runs(Way::Sass) => "SASS",
        Verdict::Runs(Way::Jit) => "JIT",
        Verdict::Runs(Way::JitLink) => "JIT link",
        Verdict::Partial => "partial",
        Verdict::Nothing => "nothing",
        Verdict::Unknown => "unknown",
        Verdict::Exempt => "exempt",
    };
    image.map_or(word.to_owned(), |image| format!("{word:4} {image}"))
}

impl Row {
    /// The row's cells, in the order of [`HEADINGS`].
    pub(super) fn cells(&self, file: &FileReport) -> [String; 5] {
        let runs = match (self.verdict, self.jit_time) {
            _ if self.excepted.is_some() => "excepted".to_owned(),
            (Verdict::Partial, _) => format!("partial: {} of {}", self.served, self.containers),
            (verdict, Some(time)) => format!("{} in {time}", how_it_runs(verdict, self.image)),
            (verdict, None) => how_it_runs(verdict, self.image),
        };
        [
            file.label(self),
            familiar_cards(self.gpu).unwrap_or_default().to_owned(),
            runs,
            self.oldest_driver.map(|driver| format!("CUDA {driver}")).unwrap_or_default(),
            self.error.map(|error| error.to_string()).unwrap_or_default(),
        ]
    }

    /// One word or number, for a grid of files by GPUs.
    pub(super) fn brief(&self) -> String {
        match (self.verdict, self.error) {
            _ if self.excepted.is_some() => "excepted".to_owned(),
            (Verdict::Nothing, Some(error)) => error.to_string(),
            (Verdict::Runs(Way::JitLink), _) => "JIT".to_owned(),
            (verdict, _) => how_it_runs(verdict, None),
        }
    }

    pub(super) fn is_partial(&self) -> bool {
        self.verdict == Verdict::Partial && self.excepted.is_none()
    }

    /// If other GPUs get units or kernels that this GPU does not, a phrase that starts with
    /// "lacks", or with "lack" for several GPUs.
    pub(super) fn lack(&self, is_plural: bool) -> Option<String> {
        let verb = if is_plural { "lack" } else { "lacks" };
        let mut lacks = Vec::new();
        if !self.exempt_units.is_empty() {
            let units = listed(self.exempt_units.iter().map(|unit| format!("`{unit}`")), "and");
            lacks.push(format!("{verb} all of {units}, by `min-arch` or `only`"));
        }
        let short = |name: &String| match name.char_indices().nth(NAME_SHOWN) {
            Some((end, _)) => format!("`{}...`", &name[..end]),
            None => format!("`{name}`"),
        };
        if let Some(missing @ [_, ..]) = self.missing_kernels.as_deref() {
            let names = some_of(missing.iter().map(short), KERNELS_SHOWN);
            lacks.push(format!("{verb} {names}, which other archs have"));
        }
        (!lacks.is_empty()).then(|| lacks.join("; and "))
    }

    /// The CUDA error as a program prints it, so that a user recognises it.
    pub fn symptom(&self) -> Option<String> {
        if let Some(Cause::FunctionTooNew(call)) = &self.cause {
            return Some(format!("\"undefined symbol: {}\"", call.symbol));
        }
        let words = match self.error? {
            1 => "invalid argument",
            35 => "CUDA driver version is insufficient for CUDA runtime version",
            100 => "no CUDA-capable device is detected",
            221 => "PTX JIT compiler library not found",
            223 => "PTX JIT compilation was disabled",
            200 | 300 => "device kernel image is invalid",
            209 => "no kernel image is available for execution on the device",
            218 => "a PTX JIT compilation failed",
            222 => "the provided PTX was compiled with an unsupported toolchain",
            701 => "too many resources requested for launch",
            912 => "a kernel launch error has occurred due to cluster misconfiguration",
            _ => "named symbol not found",
        };
        Some(format!("{}, \"{words}\"", self.error?))
    }
}

impl FileReport {
    /// Whether the file has device code, or compiles some at run time.
    pub fn has_kernels(&self) -> bool {
        self.has_code || self.compiles_at_run_time
    }

    /// Says that NVIDIA's rule was used, if it was.
    pub(super) fn nvidia_note(&self) -> Option<String> {
        Some(self.nvidia.as_ref()?.note("it"))
    }

    pub(super) fn contents(&self) -> String {
        match (&self.problem, self.has_code) {
            (Some(_), _) => "not read".to_owned(),
            (None, false) if self.compiles_at_run_time => {
                "kernels that NVRTC compiles at run time".to_owned()
            }
            (None, false) => "no device code".to_owned(),
            (None, true) if self.images.is_empty() => "containers with no images".to_owned(),
            (None, true) => image_names(&self.images).join(" "),
        }
    }

    fn has_several_drivers(&self) -> bool {
        self.package.is_none() && self.gpus.iter().any(|row| row.driver != self.gpus[0].driver)
    }

    /// The GPU of a row, with its driver if the rows have different drivers.
    pub(super) fn label(&self, row: &Row) -> String {
        match row.driver {
            Some(driver) if self.has_several_drivers() => format!("{} (CUDA {driver})", row.gpu),
            _ => row.gpu.to_string(),
        }
    }

    /// The driver that the verdicts assume, as a phrase that starts with a comma. It may be empty.
    pub(super) fn premise(&self) -> String {
        let mut text = self.package.as_ref().map_or(String::new(), |name| format!(" for `{name}`"));
        // A package's rows assume a newer driver for newer GPUs. A fleet's drivers are shown beside
        // each GPU.
        if !self.has_several_drivers()
            && let Some(driver) = self.gpus.iter().filter_map(|row| row.driver).min()
        {
            text += &format!(" with a CUDA {driver} driver");
        }
        if text.is_empty() { text } else { format!(",{text}") }
    }
}

pub(super) const PARTIAL: [&str; 3] = [
    "partial: only some containers have code for the GPU. That is a real gap, or a",
    "library that is split by arch on purpose. The file does not say which, and",
    "--allow-partial accepts it.",
];
