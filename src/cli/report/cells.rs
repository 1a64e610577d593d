//! The words that the text and Markdown forms share.

use super::{FileReport, Row, image_names};
use crate::arch::familiar_cards;
use crate::coverage::{Verdict, Way};
use crate::error::listed;

pub(super) const HEADINGS: [&str; 5] = ["GPU", "cards", "runs", "oldest driver", "error"];
const KERNELS_SHOWN: usize = 3;
const NAME_SHOWN: usize = 60;

impl Row {
    /// Under [`HEADINGS`].
    pub(super) fn cells(&self) -> [String; 5] {
        let image = self.image.map(|image| image.to_string()).unwrap_or_default();
        let runs = match self.verdict {
            Verdict::Runs(Way::Sass) => format!("SASS {image}"),
            Verdict::Runs(Way::Jit) => format!("JIT  {image}"),
            Verdict::Runs(Way::JitLink) => format!("JIT link {image}"),
            Verdict::Partial => format!("partial: {} of {}", self.served, self.containers),
            Verdict::Nothing => "nothing".to_owned(),
            Verdict::Unknown => "unknown".to_owned(),
            Verdict::Exempt => "exempt".to_owned(),
        };
        [
            self.gpu.to_string(),
            familiar_cards(self.gpu).unwrap_or_default().to_owned(),
            runs,
            self.oldest_driver.map(|driver| format!("CUDA {driver}")).unwrap_or_default(),
            self.error.map(|error| error.to_string()).unwrap_or_default(),
        ]
    }

    /// "lacks …", if there are units or kernels that other GPUs get.
    pub(super) fn lack(&self) -> Option<String> {
        let units = listed(self.exempt_units.iter().map(|unit| format!("`{unit}`")), "and");
        let units =
            (!units.is_empty()).then(|| format!("lacks all of {units}, by `min-arch` or `only`"));
        units
            .into_iter()
            .chain(self.lacking_kernels())
            .reduce(|units, kernels| format!("{units}; and {kernels}"))
    }

    fn lacking_kernels(&self) -> Option<String> {
        let missing = self.missing_kernels.as_ref().filter(|missing| !missing.is_empty())?;
        let short = |name: &String| match name.char_indices().nth(NAME_SHOWN) {
            Some((end, _)) => format!("`{}...`", &name[..end]),
            None => format!("`{name}`"),
        };
        let more = missing.len().checked_sub(KERNELS_SHOWN).filter(|more| *more > 0);
        let names = missing.iter().take(KERNELS_SHOWN).map(short);
        let names = listed(names.chain(more.map(|more| format!("{more} more"))), "and");
        Some(format!("lacks {names}, which other archs have"))
    }

    /// The error as a program prints it, for those who searched for those words.
    pub(super) fn symptom(&self) -> Option<String> {
        let words = match self.error? {
            35 => "CUDA driver version is insufficient for CUDA runtime version",
            100 => "no CUDA-capable device is detected",
            223 => "PTX JIT compilation was disabled",
            200 | 300 => "device kernel image is invalid",
            209 => "no kernel image is available for execution on the device",
            218 => "a PTX JIT compilation failed",
            222 => "the provided PTX was compiled with an unsupported toolchain",
            _ => "named symbol not found",
        };
        Some(format!("{}, \"{words}\"", self.error?))
    }
}

impl FileReport {
    pub(super) fn contents(&self) -> String {
        match (&self.problem, self.has_code) {
            (Some(_), _) => "not read".to_owned(),
            (None, false) => "no device code".to_owned(),
            (None, true) if self.images.is_empty() => "containers with no images".to_owned(),
            (None, true) => image_names(&self.images).join(" "),
        }
    }

    /// What the verdicts assume.
    pub(super) fn premise(&self) -> Option<String> {
        let driver = self.gpus.iter().filter_map(|row| row.driver).min();
        let parts = [
            self.package.as_ref().map(|package| format!("for `{package}`")),
            driver.map(|driver| format!("with a CUDA {driver} driver")),
        ];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|it| !it.is_empty())
    }
}

pub(super) const PARTIAL: [&str; 3] = [
    "partial: only some containers have code for the GPU. That is a real gap, or a",
    "library that is split by arch on purpose, as NVIDIA's are. The file does not say",
    "which; --allow-partial accepts it.",
];
