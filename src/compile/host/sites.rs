//! Where host code launches kernels, and where it opts them in to higher limits.

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;

use super::guess;
use super::text::{Tokens, earlier_mentions, opener, place, previous_word, word_before};
use crate::arch::{DEFAULT_SHARED, HostFacts, OptIn};
use crate::coverage::Launch;

/// cudafe++ writes `k<<<1, 32>>>(p)` as `(__cudaPushCallConfiguration(1, 32)) ? (void)0 : k(p)`.
pub(super) const PUSH: &str = "__cudaPushCallConfiguration";

/// The functions of the runtime and the driver that set a kernel's attributes.
const SETTERS: [&[u8]; 4] = [
    b"cudaFuncSetAttribute",
    b"cudaKernelSetAttributeForDevice",
    b"cuFuncSetAttribute",
    b"cuKernelSetAttribute",
];

/// One `<<<…>>>`, which may be in code that is never compiled.
pub(super) struct Site {
    /// Where [`PUSH`] starts.
    pub at: usize,
    /// The call of the kernel, with its arguments.
    pub call: Range<usize>,
    /// The kernel's name without namespaces or template arguments. `None` for a pointer.
    pub name: Option<String>,
    pub guess: Launch,
    has_shared_size: bool,
    /// The values of the kernel's template arguments, for those that are known numbers.
    numbers: Vec<u64>,
}

/// One call that may raise a kernel's limit on shared memory or on cluster size.
pub(super) struct Setter {
    at: usize,
    opt_in: OptIn,
    /// The kernel's name, as in [`HostFacts::opt_ins`].
    name: String,
}

impl Site {
    /// Whether this site could launch the kernel `symbol`: the site's numeric template arguments
    /// must appear in the mangled symbol, in order. The number 4 is mangled as `Li4E`.
    pub fn may_launch(&self, symbol: &str) -> bool {
        let mut found = symbol.split('E').filter_map(|part| {
            part[part.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse::<u64>().ok()
        });
        self.numbers.iter().all(|&number| found.any(|it| it == number))
    }
}

pub(super) fn launches(text: &[u8]) -> Vec<Site> {
    memmem::find_iter(text, PUSH).filter_map(|at| launch(text, at)).collect()
}

fn launch(text: &[u8], at: usize) -> Option<Site> {
    let mut tokens = Tokens { text, at: at + PUSH.len() };
    let arguments = tokens.eat(b"(").then(|| tokens.arguments())??;
    ") ? ( void ) 0 :".split(' ').all(|token| tokens.eat(token.as_bytes())).then_some(())?;
    let (start, name) = (tokens.at, function_name(tokens.clone()));
    let mut numbers = Vec::new();
    loop {
        match tokens.next()? {
            b"<" if tokens.opens_template() => {
                let values = tokens.template_arguments()?.into_iter();
                numbers.extend(values.filter_map(|at| guess::template_argument(text, at)));
            }
            b"[" => _ = tokens.arguments()?,
            b"(" => {
                tokens.arguments()?;
                if !matches!(tokens.peek(), b"(" | b"[" | b"." | b"->") {
                    break;
                }
            }
            b";" | b")" | b"}" => return None,
            _ => {}
        }
    }
    let size = |value: i64| u32::try_from(value).unwrap_or(u32::MAX);
    let guess = |index| Some(guess::value(text, *arguments.get(index)?)?.map(size));
    let guess = Launch::new(guess(1_usize), guess(2).map(|[bytes, ..]| bytes));
    Some(Site {
        at,
        call: start..tokens.at,
        name,
        guess,
        has_shared_size: arguments.len() > 2,
        numbers,
    })
}

/// The function that an expression names, behind any casts, brackets and `&`.
fn function_name(mut tokens: Tokens<'_>) -> Option<String> {
    while tokens.eat(b"&") || tokens.eat(b"(") {
        let mut cast = tokens.clone();
        if matches!(cast.peek(), b"const" | b"void") && cast.arguments().is_some() {
            tokens = cast;
        }
    }
    let (at, name) = tokens.qualified_name()?;
    let is_whole = matches!(tokens.peek(), b"(" | b")" | b",");
    let is_function = is_whole && guess::is_function(tokens.text, at, name);
    is_function.then(|| String::from_utf8_lossy(name).into_owned())
}

/// Whether an undefined symbol is one of the functions that set attributes.
pub(crate) fn sets_attributes(symbol: &[u8]) -> bool {
    SETTERS.iter().any(|setter| symbol.ends_with(setter))
}

pub(super) fn setters(text: &[u8]) -> Vec<Setter> {
    let mut found = Vec::new();
    for hit in memmem::find_iter(text, "SetAttribute") {
        let at = hit - word_before(text, hit).len();
        let mut tokens = Tokens { text, at };
        let is_call = tokens.qualified_name().is_some_and(|(_, name)| SETTERS.contains(&name))
            && !matches!(previous_word(text, at), b"cudaError_t" | b"CUresult");
        // cuda_runtime.h has a template overload that only forwards its arguments.
        if !is_call || place(text, at).0 == "cuda_runtime.h" {
            continue;
        }
        let first = tokens.eat(b"(").then(|| tokens.clone());
        // The host compiler does not confirm this name. If a variable has the same name, assume
        // that the call may be for any kernel.
        let name = first
            .and_then(function_name)
            .filter(|it| !guess::names_a_variable(text, it.as_bytes()));
        let name = name.unwrap_or(HostFacts::ANY_KERNEL.to_owned());
        let second = tokens.arguments().and_then(|starts| starts.get(1).copied());
        let attribute = second.and_then(|at| Tokens { text, at }.qualified_name());
        let opt_ins: &[OptIn] = match attribute.map_or(&[][..], |(_, name)| name) {
            b"cudaFuncAttributeMaxDynamicSharedMemorySize" => &[OptIn::Shared],
            b"cudaFuncAttributeNonPortableClusterSizeAllowed" => &[OptIn::Cluster],
            b"cudaFuncAttributePreferredSharedMemoryCarveout" => &[],
            _ => &[OptIn::Shared, OptIn::Cluster],
        };
        found.extend(opt_ins.iter().map(|&opt_in| Setter { at, opt_in, name: name.clone() }));
    }
    found
}

pub(super) fn opt_ins(setters: &[Setter]) -> BTreeSet<(OptIn, String)> {
    setters.iter().map(|setter| (setter.opt_in, setter.name.clone())).collect()
}

/// Whether a launch relies on an opt-in to large shared memory that was written for another launch.
/// That is so if every opt-in for its kernel is in another function, which makes its own large
/// launch of the kernel and which the site's function does not call. The launch then works only
/// after that other function has run.
pub(super) fn borrows_opt_in(text: &[u8], site: &Site, all: &[Site], setters: &[Setter]) -> bool {
    let is_for_it = |setter: &&Setter| {
        setter.opt_in == OptIn::Shared
            && (setter.name == HostFacts::ANY_KERNEL || Some(&setter.name) == site.name.as_ref())
    };
    let is_large = |other: &&Site| {
        other.has_shared_size && other.guess.shared.is_none_or(|bytes| bytes > DEFAULT_SHARED)
    };
    let is_for_another_launch = |setter: &Setter| {
        let (Some(theirs), Some(own)) =
            (function_around(text, setter.at), function_around(text, site.at))
        else {
            return false;
        };
        let mut launches =
            all.iter().filter(|it| it.name.as_ref() == Some(&setter.name)).filter(is_large);
        theirs != own
            && launches.any(|other| function_around(text, other.at) == Some(theirs))
            && earlier_mentions(&text[own.0..], theirs.1, site.at - own.0).next().is_none()
    };
    let mut own = setters.iter().filter(is_for_it).peekable();
    own.peek().is_some() && own.all(is_for_another_launch)
}

/// The start of the body, and the name, of the innermost named function around `at`.
fn function_around(text: &[u8], mut at: usize) -> Option<(usize, &[u8])> {
    loop {
        at = opener(text, at, *b"{}")?;
        let head = text[..at].iter().rposition(|byte| b");{}".contains(byte))?;
        if text[head] == b')' {
            let word = previous_word(text, opener(text, head, *b"()")?);
            if !matches!(
                word,
                b"" | b"if" | b"constexpr" | b"for" | b"while" | b"switch" | b"catch"
            ) {
                return Some((at, word));
            }
        }
    }
}
