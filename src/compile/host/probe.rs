//! Asking the host compiler what a launch's sizes are, and which kernel it launches.
//!
//! A copy of the host code is compiled with optimisation, and never linked. In it, a launch tests each
//! bit of its sizes, and calls one undefined function if the bit is set and another if it is clear.
//! The undefined symbols of the object then show what the compiler has proved: a bit is constant if
//! only one of its two functions is left, and the launch is dead code if neither is. Each stub only
//! stores its own number, which the launch tests in the same way. This needs no extension of C++.

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;

use super::sites::{PUSH, Site};
use super::stubs::Stub;

const PREFIX: &str = "fatbin_probe_";
const SIZES: [(&str, &str); 4] =
    [("x", "block.x"), ("y", "block.y"), ("z", "block.z"), ("s", "shared")];

/// The flags for compiling the copy. They let the compiler inline each kernel's host function,
/// which `-G` marks `noinline` and `-fPIC` makes interposable. Sanitisers are turned off, because
/// they would keep the sizes in memory.
pub(super) const FLAGS: &[&str] = if cfg!(windows) {
    &["/O2", "/w", "/Dnoinline="]
} else {
    &[
        "-O2",
        "-w",
        "-g0",
        "-fno-pic",
        "-finline",
        "-fno-sanitize=all",
        "-Dnoinline=unused",
        "-D__noinline__=unused",
    ]
};
const INLINE: &str = if cfg!(windows) {
    "static __forceinline"
} else {
    "static inline __attribute__((always_inline))"
};

/// A launch that might not fit.
pub(super) struct Suspect<'a> {
    pub site: &'a Site,
    /// The kernels that it might launch and that its sizes might not fit, as indices of stubs.
    pub kernels: Vec<usize>,
}

/// What the host compiler has proved about a launch that is not dead code.
pub(super) struct Proved {
    pub block: Option<[u32; 3]>,
    pub shared: Option<u32>,
    /// Which of the suspect's kernels are launched. `None` if the compiler cannot tell.
    pub kernels: Option<Vec<usize>>,
}

type Edits = Vec<(Range<usize>, String)>;

/// The edits to the host code and to the stubs.
pub(super) fn edits(text: &[u8], suspects: &[Suspect<'_>], stubs: &[Stub<'_>]) -> [Edits; 2] {
    // The probe's functions go after the declaration of `PUSH`, the function that they replace.
    let declared = memmem::find(text, PUSH.as_bytes()).filter(|_| !suspects.is_empty());
    let Some(after) = declared.and_then(|at| Some(at + memchr::memchr(b';', &text[at..])? + 1))
    else {
        return Default::default();
    };
    let (mut functions, mut host) = (" extern unsigned __fatbin_kernel; ".to_owned(), Vec::new());
    for (number, Suspect { site, kernels }) in suspects.iter().enumerate() {
        functions += &definitions(number, kernels, stubs.len());
        host.push((site.at..site.at + PUSH.len(), format!("__fatbin_push_{number}")));
        host.push((site.call.start..site.call.start, "(".to_owned()));
        host.push((site.call.end..site.call.end, format!(", __fatbin_launched_{number}())")));
    }
    host.push((after..after, functions));
    let stores = stubs.iter().enumerate().map(|(number, stub)| {
        (stub.body..stub.body, format!("__fatbin_kernel = {number}; return; "))
    });
    [host, stores.collect()]
}

fn definitions(site: usize, kernels: &[usize], stubs: usize) -> String {
    let (mut declarations, mut push, mut launched) = (String::new(), String::new(), String::new());
    let mut call = |answer: String| {
        declarations += &format!("extern \"C\" void {PREFIX}{site}_{answer}(); ");
        format!("{PREFIX}{site}_{answer}();")
    };
    for (letter, size) in SIZES {
        for bit in 0..u32::BITS {
            let [clear, set] = [0, 1].map(|value| call(format!("{letter}{bit}_{value}")));
            push += &format!("if ({size} >> {bit} & 1) {set} else {clear} ");
        }
    }
    for kernel in kernels {
        launched += &format!("if (kernel == {kernel}) {} ", call(format!("k{kernel}")));
    }
    let unknown = call("unknown".to_owned());
    format!(
        "{declarations} {INLINE} unsigned __fatbin_push_{site}(dim3, dim3 block, size_t bytes = 0, void * = 0) {{ \
         unsigned shared = bytes > 0xffffffffu ? 0xffffffffu : (unsigned)bytes; {push} return 0; }} \
         {INLINE} void __fatbin_launched_{site}() {{ unsigned kernel = __fatbin_kernel; {launched} if (kernel >= {stubs}) {unknown} }} "
    )
}

/// What was proved about each suspect that is not dead code. `undefined` holds the undefined
/// symbols of the copy's object.
pub(super) fn proved<'a>(
    suspects: &[Suspect<'a>],
    undefined: &BTreeSet<&[u8]>,
) -> Vec<(&'a Site, Proved)> {
    let numbered = suspects.iter().enumerate();
    numbered.filter_map(|(number, it)| Some((it.site, answers(number, it, undefined)?))).collect()
}

fn answers(site: usize, suspect: &Suspect<'_>, undefined: &BTreeSet<&[u8]>) -> Option<Proved> {
    let has = |answer: String| undefined.contains(format!("{PREFIX}{site}_{answer}").as_bytes());
    let bit = |letter: &str, bit: u32| [0, 1].map(|value| has(format!("{letter}{bit}_{value}")));
    if bit("x", 0) == [false, false] {
        return None;
    }
    let [x, y, z, shared] = SIZES.map(|(letter, _)| {
        (0..u32::BITS).try_fold(0, |value, at| match bit(letter, at) {
            [true, false] => Some(value),
            [false, true] => Some(value | 1 << at),
            _ => None,
        })
    });
    let launched = suspect.kernels.iter().copied().filter(|kernel| has(format!("k{kernel}")));
    let kernels = (!has("unknown".to_owned())).then(|| launched.collect());
    Some(Proved { block: x.zip(y).zip(z).map(|((x, y), z)| [x, y, z]), shared, kernels })
}
