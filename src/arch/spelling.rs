//! Arch lists as people write them for nvcc, CMake and PyTorch.

use super::capability::digits;
use super::{Arch, Capability, Variant, cards};
use crate::error::{Code, Error, Result, closest};

/// One entry of an arch list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ArchEntry {
    /// The user's own spelling, for messages.
    pub text: String,
    pub selection: Selection,
    pub form: Form,
    /// Ends in `?`: built only where the toolkit can.
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    /// One target, or those of a generation.
    Archs(Vec<Arch>),
    All,
    AllMajor,
    Native,
}

/// Which images an entry asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// SASS, and PTX if the `ptx` policy picks it.
    Default,
    SassOnly,
    PtxOnly,
    SassAndPtx,
}

const GENERATIONS: [(&str, &[u32]); 14] = [
    ("kepler", &[35]),
    ("kepler+tesla", &[37]),
    ("maxwell", &[50, 52]),
    ("pascal", &[60, 61]),
    ("volta", &[70]),
    ("turing", &[75]),
    ("ampere", &[80, 86]),
    ("ada", &[89]),
    ("hopper", &[90]),
    ("blackwell", &[100, 120]),
    ("maxwell+tegra", &[53]),
    ("volta+tegra", &[72]),
    ("ampere+tegra", &[87]),
    ("blackwell+tegra", &[110]),
];

const KEYWORDS: [(&str, Selection); 3] =
    [("all", Selection::All), ("all-major", Selection::AllMajor), ("native", Selection::Native)];

/// The entries of a list written as one string.
pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ';' || c == ',' || c.is_whitespace())
        .filter(|token| !token.is_empty())
}

impl ArchEntry {
    /// The targets that the entry spells out; none for a keyword.
    pub fn archs(&self) -> &[Arch] {
        match &self.selection {
            Selection::Archs(archs) => archs,
            Selection::All | Selection::AllMajor | Selection::Native => &[],
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let (rest, optional) =
            lower.strip_suffix('?').map_or((&*lower, false), |rest| (rest, true));
        let (body, mut form) =
            [("-real", Form::SassOnly), ("-virtual", Form::PtxOnly), ("+ptx", Form::SassAndPtx)]
                .into_iter()
                .find_map(|(ending, form)| Some((rest.strip_suffix(ending)?, form)))
                .unwrap_or((rest, Form::Default));

        let selection = if let Some((word, keyword)) =
            KEYWORDS.into_iter().find(|(word, _)| *word == body)
        {
            if optional || form != Form::Default {
                return Err(invalid(text)
                    .help(format!("write `{word}` alone; the `ptx` key chooses its PTX")));
            }
            keyword
        } else if let Some((_, numbers)) = GENERATIONS.iter().find(|(name, _)| *name == body) {
            let gpus = numbers.iter().filter_map(|&number| Capability::from_number(number));
            Selection::Archs(gpus.map(Arch::plain).collect())
        } else {
            let (name, virtual_prefix) = strip_prefix(body);
            let arch = parse_arch(name).map_err(|help| invalid(text).help(help))?;
            if virtual_prefix {
                if matches!(form, Form::SassOnly | Form::SassAndPtx) {
                    return Err(invalid(text)
                        .note("`compute_` means PTX only, but the ending asks for SASS")
                        .help(format!("write `compute_{arch}`, `{arch}-real` or `{arch}+PTX`")));
                }
                form = Form::PtxOnly;
            }
            Selection::Archs(vec![arch])
        };
        Ok(ArchEntry { text: text.to_owned(), selection, form, optional })
    }
}

fn invalid(text: &str) -> Error {
    Error::new(Code::ArchInvalid, format!("`{text}` is not a CUDA architecture"))
}

/// Removes `sm_` or `compute_`, and says whether it was the latter.
pub(super) fn strip_prefix(text: &str) -> (&str, bool) {
    ["sm_", "sm", "compute_", "compute"]
        .into_iter()
        .find_map(|prefix| Some((text.strip_prefix(prefix)?, prefix.starts_with('c'))))
        .unwrap_or((text, false))
}

/// Reads `90a` or `9.0a`. The error is the text of a help line.
pub(super) fn parse_arch(name: &str) -> Result<Arch, String> {
    let (number, variant) = Variant::split(name);
    // The numbers 10 to 19 would mean capability 1.x. Whoever writes one means a major version.
    let capability = Capability::from_dotted(number)
        .or_else(|| Capability::from_number(digits(number)?))
        .filter(|capability| capability.major() > 1)
        .ok_or_else(|| advice(name))?;
    let plain = Arch::plain(capability);
    match (variant, capability.number()) {
        (Variant::Specific, ..90) => {
            Err(format!("write `{plain}`: the `a` suffix exists from `90a` on"))
        }
        (Variant::Family, ..100) => {
            Err(format!("write `{plain}`: the `f` suffix exists from `100f` on"))
        }
        _ => Ok(Arch { capability, variant }),
    }
}

fn advice(name: &str) -> String {
    if let Some(capability) = cards::lookup(name) {
        return format!(
            "that is a GPU's name: write `{}`, or list the name under `gpus`",
            capability.number()
        );
    }
    let words = GENERATIONS.iter().map(|(name, _)| *name).chain(KEYWORDS.map(|(word, _)| word));
    match likely_arch(name).map(|arch| arch.to_string()).or_else(|| closest(name, words).map(str::to_owned)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "write it as `80`, `8.0`, `sm_90a`, `compute_80`, `8.0+PTX`, `hopper`, `all-major` or `native`".into(),
    }
}

/// The known target that a typo such as `8`, `9.0.a` or `1200` probably means.
pub(super) fn likely_arch(name: &str) -> Option<Arch> {
    let (number, variant) = Variant::split(name);
    let number: u32 = number.replace(['.', '_', '-'], "").parse().ok()?;
    let shortened = number.is_multiple_of(10).then_some(number / 10);
    let capability = [Some(number), number.checked_mul(10), shortened]
        .into_iter()
        .find_map(|guess| Capability::known().find(|known| Some(known.number()) == guess))?;
    Some(Arch { capability, variant })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(text: &str) -> (String, Form, bool) {
        let entry = ArchEntry::parse(text).unwrap();
        let Selection::Archs(archs) = entry.selection else { panic!("{text} is a keyword") };
        (
            archs.iter().map(Arch::to_string).collect::<Vec<_>>().join(" "),
            entry.form,
            entry.optional,
        )
    }

    #[test]
    fn every_spelling_is_read_in_any_letter_case() {
        let cases = [
            ("80 8.0 sm_80 sm80 SM_80", "80", Form::Default),
            ("90a 9.0a sm_90A", "90a", Form::Default),
            ("120f 12.0f", "120f", Form::Default),
            ("compute_80 80-virtual Compute_80-VIRTUAL", "80", Form::PtxOnly),
            ("90a-real", "90a", Form::SassOnly),
            ("12.1+PTX 121+ptx", "121", Form::SassAndPtx),
            ("Ampere", "80 86", Form::Default),
            ("Hopper+PTX", "90", Form::SassAndPtx),
            ("ada", "89", Form::Default),
            ("150 15.0", "150", Form::Default),
        ];
        for (spellings, archs, form) in cases {
            for text in split_list(spellings) {
                assert_eq!(one(text), (archs.to_owned(), form, false), "{text}");
                assert_eq!(one(&format!("{text}?")), (archs.to_owned(), form, true), "{text}?");
            }
        }
        assert_eq!(ArchEntry::parse("All-Major").unwrap().selection, Selection::AllMajor);
    }

    #[test]
    fn one_string_splits_at_semicolons_commas_and_spaces() {
        assert_eq!(split_list(" 80;86, 90\t120; ").collect::<Vec<_>>(), ["80", "86", "90", "120"]);
    }

    #[test]
    fn slips_are_refused_with_what_was_probably_meant() {
        let cases = [
            ("8", "`80`"),
            ("12", "`120`"),
            ("9.0.a", "`90a`"),
            ("86a", "`86`"),
            ("90f", "`90`"),
            ("sm_1200", "`120`"),
            ("8.60", "`86`"),
            ("080", "`80`"),
            ("hoper", "`hopper`"),
            ("all_major", "`all-major`"),
            ("H100", "`90`"),
            ("native?", "`native`"),
            ("compute_80-real", "`80-real`"),
            ("+80", "`80`"),
            ("?", "`sm_90a`"),
        ];
        for (text, meant) in cases {
            let error = ArchEntry::parse(text).unwrap_err();
            assert_eq!(error.code(), "arch-invalid");
            assert!(error.to_string().split("help:").nth(1).unwrap().contains(meant), "{error}");
        }
    }
}
