//! Where host code opts kernels in to higher limits.

use std::collections::BTreeSet;

use memchr::memmem;

use super::guess;
use super::sites::{Site, function_name};
use super::text::{
    Tokens, earlier_mentions, is_in_string, is_name, is_word, opener, place, previous_word,
    word_before,
};
use crate::arch::{DEFAULT_SHARED, HostFacts, OptIn};

/// The function that nearly all host code calls, and the only one that the probe can replace.
pub(super) const RUNTIME_SETTER: &str = "cudaFuncSetAttribute";

/// The functions of the runtime and the driver that set a kernel's attributes.
const SETTERS: [&[u8]; 4] = [
    RUNTIME_SETTER.as_bytes(),
    b"cudaKernelSetAttributeForDevice",
    b"cuFuncSetAttribute",
    b"cuKernelSetAttribute",
];

/// One call that may raise a kernel's limit on shared memory or on cluster size.
pub(super) struct Setter {
    /// Where the function's name starts.
    pub at: usize,
    pub opt_in: OptIn,
    /// The kernel's name, as in [`HostFacts::opt_ins`].
    name: String,
}

impl Setter {
    /// Whether this call may give large shared memory to a kernel of this name.
    pub fn may_give_shared(&self, kernel: Option<&str>) -> bool {
        self.opt_in == OptIn::Shared
            && (self.name == HostFacts::ANY_KERNEL || Some(self.name.as_str()) == kernel)
    }

    /// Whether this is a direct call of the runtime's own [`RUNTIME_SETTER`]. It could otherwise be
    /// that function's address, or a wrapper of the same name in a namespace or a class.
    pub fn is_direct_call(&self, text: &[u8]) -> bool {
        let (before, rest) = text.split_at(self.at);
        let is_scoped = match before {
            [.., last, b':', b':'] => is_word(*last) || *last == b'>',
            _ => before.ends_with(b".") || before.ends_with(b"->"),
        };
        let previous = previous_word(text, self.at);
        let is_declared = is_name(previous) && !matches!(previous, b"return" | b"else" | b"do");
        let arguments = rest.strip_prefix(RUNTIME_SETTER.as_bytes());
        !is_scoped && !is_declared && arguments.is_some_and(|it| it.starts_with(b"("))
    }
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
        if !is_call || is_in_string(text, at) || place(text, at).0 == "cuda_runtime.h" {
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

pub(super) fn by_kernel(setters: &[Setter]) -> BTreeSet<(OptIn, String)> {
    setters.iter().map(|setter| (setter.opt_in, setter.name.clone())).collect()
}

/// Whether a launch relies on an opt-in to large shared memory that was written for another launch.
/// That is so if every opt-in for its kernel is in another function, which makes its own large
/// launch of the kernel and which the site's function does not call. The launch then works only
/// after that other function has run.
pub(super) fn borrows_opt_in(text: &[u8], site: &Site, all: &[Site], setters: &[Setter]) -> bool {
    let is_for_it = |setter: &&Setter| setter.may_give_shared(site.name.as_deref());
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
