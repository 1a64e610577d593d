//! The stubs that cicc writes for the host: one for each kernel, which passes its parameters on.
//!
//! cicc and the host compiler each lay out a parameter's type, and they can disagree. So a stub
//! gets a marker for each parameter at risk. The marker reaches the object file only if the host's
//! size differs from the device's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use memchr::memmem;

use super::text::Tokens;
use crate::arch::{HostParameter, Image};

const PROLOGUE: &str = "__cudaLaunchPrologue(";
const REGISTRATION: &str = "__cudaRegisterEntry(";
const MARKER: &str = "fatbin parameter size: ";
const LONGEST_TYPE_NAME: usize = 200;

/// CUDA's own types, on which the compilers agree.
const VECTORS: &str = "char uchar short ushort int uint long ulong longlong ulonglong float double \
    __half __nv_bfloat";

pub(super) struct Stub<'a> {
    /// The kernel's symbol in the device code.
    pub symbol: &'a str,
    /// The expression for the kernel's address in host code.
    pub address: &'a str,
    /// The text between the brackets of its parameter list.
    parameters: &'a str,
    /// Where its first statement starts.
    pub body: usize,
}

/// Finds the stubs, and the symbol of each one's kernel. A stub names its kernel with an expression
/// such as `((void (*)(int *))ns::k)`. The call that registers the kernel has the same expression,
/// followed by the symbol.
pub(super) fn parse(text: &str) -> Vec<Stub<'_>> {
    let symbols = BTreeMap::from_iter(registrations(text));
    let stub = |body: usize| {
        let head = &text[text[..body].rfind("__device_stub_")?..body];
        let parameters = head.split_once('(')?.1.rsplit_once(')')?.0;
        let (address, _) = kernel_after(text, body, "__cudaLaunch(((char *)")?;
        Some(Stub { symbol: symbols.get(address)?, address, parameters, body })
    };
    memmem::find_iter(text.as_bytes(), PROLOGUE).filter_map(stub).collect()
}

/// For each registered kernel, the cast expression that names it in host code, and its symbol.
pub(in crate::compile) fn registrations(text: &str) -> impl Iterator<Item = (&str, &str)> {
    memmem::find_iter(text.as_bytes(), REGISTRATION).filter_map(|at| kernel_after(text, at, ", "))
}

/// The expression in brackets that follows `lead`, and the word after the next comma.
fn kernel_after<'a>(text: &'a str, from: usize, lead: &str) -> Option<(&'a str, &'a str)> {
    let start = from + text[from..].find(lead)? + lead.len();
    let mut tokens = Tokens { text: text.as_bytes(), at: start };
    tokens.eat(b"(").then(|| tokens.arguments())??;
    Some((&text[start..tokens.at], str::from_utf8(tokens.nth(1)?).ok()?))
}

/// Fails if some stub was not understood, as one from a new toolkit might not be.
pub(super) fn check(text: &str, stubs: &[Stub<'_>]) -> Result<(), String> {
    if memmem::find_iter(text.as_bytes(), REGISTRATION).count() == stubs.len() {
        return Ok(());
    }
    Err(super::UNKNOWN_HOST_CODE.to_owned())
}

/// The markers to insert. `ptx` was written with the stubs, and has the device's sizes.
pub(super) fn markers(stubs: &[Stub<'_>], ptx: Option<&Image>) -> Vec<(Range<usize>, String)> {
    let mut edits = Vec::new();
    for &Stub { symbol, parameters, body, .. } in stubs {
        let sizes = ptx.and_then(|ptx| ptx.kernel(symbol)?.parameters.as_ref());
        let mut rest = parameters;
        for index in 0.. {
            let Some((declared, after)) = rest.split_once(&format!("__par{index}")) else { break };
            rest = after;
            if !may_differ(declared) {
                continue;
            }
            let expected = sizes.and_then(|sizes| sizes.get(index)).unwrap_or(&0);
            let text = format!("{MARKER}{symbol} {index} {}", type_name(declared));
            edits.push((body..body, format!(
                r#"if (sizeof(__par{index}) != {expected}) {{ static const struct {{ unsigned size; char text[{}]; }} __fatbin = {{(unsigned)sizeof(__par{index}), "{text}"}}; const void *volatile __fatbin_kept = &__fatbin; (void)__fatbin_kept; }} "#,
                text.len() + 1
            )));
        }
    }
    edits
}

/// Whether the host and the device could give a parameter of the type `declared` different sizes. A
/// stub takes a struct by reference.
fn may_differ(declared: &str) -> bool {
    let name = declared.trim_end_matches([' ', '&']).rsplit(' ').next().unwrap_or_default();
    let family = name.trim_start_matches(':').trim_end_matches(|c: char| c.is_ascii_digit());
    if declared.trim_end().ends_with('&') {
        return name != "dim3" && !VECTORS.split(' ').any(|vector| vector == family);
    }
    !declared.contains('*')
        && ["enum ", "long double", "wchar_t"].iter().any(|it| declared.contains(it))
}

/// A type as a message shows it, in characters that are safe within a string literal.
fn type_name(declared: &str) -> String {
    let name = declared.trim_matches([',', ' ', '&']).replace("struct ", "").replace("class ", "");
    let kept = name.chars().filter(|c| !matches!(c, '"' | '\\' | '?') && !c.is_control());
    kept.skip_while(|&c| c == ':').take(LONGEST_TYPE_NAME).collect()
}

/// The parameters whose markers reached the object, and whose sizes therefore differ.
pub(super) fn marked_parameters(object: &[u8]) -> BTreeSet<HostParameter> {
    let parameter = |at: usize| {
        let size = u32::from_le_bytes(*object[..at].last_chunk()?);
        let text = object[at + MARKER.len()..].split(|&byte| byte == 0).next()?;
        let mut words = str::from_utf8(text).ok()?.splitn(3, ' ');
        let (kernel, index) = (words.next()?.to_owned(), words.next()?.parse().ok()?);
        Some(HostParameter { kernel, index, size, type_name: words.next()?.to_owned() })
    };
    memmem::find_iter(object, MARKER).filter_map(parameter).collect()
}
