//! Asking the host compiler what a launch's sizes are, which kernel it launches, and how much
//! shared memory the source's opt-ins give that kernel.
//!
//! A copy of the host code is compiled with optimisation, and never linked. In it, a launch tests each
//! bit of its sizes, and calls one undefined function if the bit is set and another if it is clear.
//! The undefined symbols of the object then show what the compiler has proved: a bit is constant if
//! only one of its two functions is left, and the launch is dead code if neither is. Each stub only
//! stores its own number, which the launch tests in the same way. An opt-in tests its size likewise,
//! and compares its kernel's address with that of each kernel in question. This needs no extension of C++.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use memchr::memmem;

use super::opt_ins::{RUNTIME_SETTER, Setter};
use super::sites::{PUSH, Site};
use super::stubs::Stub;
use crate::coverage::{source_name, unqualified};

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

/// The questions for the host compiler about one source.
pub(super) struct Probe<'a> {
    suspects: &'a [Suspect<'a>],
    stubs: &'a [Stub<'a>],
    /// Where the probe's functions go: after the declaration of `PUSH`, which they replace.
    start: Option<usize>,
    /// For each suspect's kernel, where the opt-ins are that may give it shared memory. A kernel is
    /// left out if one of its opt-ins cannot be asked about.
    opt_ins: BTreeMap<usize, Vec<usize>>,
}

/// The declarations of the undefined functions whose calls answer the questions about one place.
struct Answers {
    /// The position of the launch or the opt-in in the host code.
    at: usize,
    declarations: String,
}

/// The answers that are left in the copy's object.
pub(super) struct Remaining<'a>(pub BTreeSet<&'a [u8]>);

impl<'a> Probe<'a> {
    pub fn new(
        text: &[u8],
        suspects: &'a [Suspect<'a>],
        setters: &[Setter],
        stubs: &'a [Stub<'a>],
    ) -> Self {
        let declared = memmem::find(text, PUSH.as_bytes()).filter(|_| !suspects.is_empty());
        let start = declared.and_then(|at| Some(at + memchr::memchr(b';', &text[at..])? + 1));
        let opt_ins_of = |kernel: usize| {
            let name = source_name(stubs[kernel].symbol);
            let own = setters.iter().filter(|it| it.may_give_shared(Some(unqualified(&name))));
            let asked = own.map(|it| (it.at > start? && it.is_direct_call(text)).then_some(it.at));
            Some((kernel, asked.collect::<Option<_>>()?))
        };
        let with_shared = suspects.iter().filter(|it| it.site.has_shared_size);
        let kernels = BTreeSet::from_iter(with_shared.flat_map(|it| it.kernels.iter().copied()));
        let opt_ins = kernels.into_iter().filter_map(opt_ins_of).collect();
        Probe { suspects, stubs, start, opt_ins }
    }

    /// Drops the questions about opt-ins. Returns whether there were any.
    pub fn drop_opt_ins(&mut self) -> bool {
        std::mem::take(&mut self.opt_ins).values().any(|opt_ins| !opt_ins.is_empty())
    }

    /// The edits to the host code, and those to the stubs, whose text has `stubs_len` bytes.
    pub fn edits(&self, stubs_len: usize) -> [Edits; 2] {
        let Some(start) = self.start else { return Default::default() };
        let mut functions = " extern unsigned __fatbin_kernel; ".to_owned();
        let (mut host, mut stubs) = (Edits::new(), Edits::new());
        for Suspect { site: Site { at, call, .. }, kernels } in self.suspects {
            functions += &self.launch_functions(*at, kernels);
            host.push((*at..at + PUSH.len(), format!("__fatbin_push_{at}")));
            host.push((call.start..call.start, "(".to_owned()));
            host.push((call.end..call.end, format!(", __fatbin_launched_{at}())")));
        }
        for &at in BTreeSet::from_iter(self.opt_ins.values().flatten()) {
            let [early, late] = self.opt_in_functions(at);
            functions += &early;
            stubs.push((stubs_len..stubs_len, late));
            host.push((at..at + RUNTIME_SETTER.len(), format!("__fatbin_set_{at}")));
        }
        host.push((start..start, functions));
        for (number, stub) in self.stubs.iter().enumerate() {
            stubs.push((stub.body..stub.body, format!("__fatbin_kernel = {number}; return; ")));
        }
        [host, stubs]
    }

    fn launch_functions(&self, at: usize, kernels: &[usize]) -> String {
        let mut answers = Answers { at, declarations: String::new() };
        let push = String::from_iter(SIZES.map(|(letter, size)| answers.bits(letter, size)));
        let mut launched = String::new();
        for kernel in kernels {
            launched +=
                &format!("if (kernel == {kernel}) {} ", answers.call(&format!("k{kernel}")));
        }
        launched += &format!("if (kernel >= {}) {}", self.stubs.len(), answers.call("unknown"));
        format!(
            "{} {INLINE} unsigned __fatbin_push_{at}(dim3, dim3 block, size_t bytes = 0, void * = 0) {{ \
             unsigned shared = bytes > 0xffffffffu ? 0xffffffffu : (unsigned)bytes; {push} return 0; }} \
             {INLINE} void __fatbin_launched_{at}() {{ unsigned kernel = __fatbin_kernel; {launched} }} ",
            answers.declarations
        )
    }

    /// The code that goes before the opt-in, and the code that goes after the stubs, where every
    /// kernel has been declared.
    fn opt_in_functions(&self, at: usize) -> [String; 2] {
        let mut answers = Answers { at, declarations: String::new() };
        // The parameters' names must not hide the name of a kernel.
        let mut body = answers.bits("s", "__fatbin_size");
        for (&kernel, _) in self.opt_ins.iter().filter(|(_, opt_ins)| opt_ins.contains(&at)) {
            let (address, call) = (self.stubs[kernel].address, answers.call(&format!("k{kernel}")));
            body += &format!("if (__fatbin_address == (const void *){address}) {call} ");
        }
        let head = format!(
            "{INLINE} void __fatbin_opted_{at}(const void *__fatbin_address, unsigned __fatbin_size)"
        );
        // These are the two overloads that the runtime has.
        let overloads = [("", "const void"), ("template <class T>", "T")].map(|(template, pointee)| format!(
            "{template} {INLINE} cudaError_t __fatbin_set_{at}({pointee} *kernel, cudaFuncAttribute attribute, int value) {{ \
             if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) __fatbin_opted_{at}((const void *)kernel, value); \
             return cudaGetLastError(); }} "
        ));
        let late = format!("\n{} {head} {{ {body} }}\n", answers.declarations);
        [format!("{head}; {}", overloads.concat()), late]
    }

    /// What was proved about each suspect that is not dead code.
    pub fn launches(&self, remaining: &Remaining<'_>) -> Vec<(&'a Site, Proved)> {
        let proved = |Suspect { site, kernels }: &Suspect<'a>| {
            let has = |answer: &str| remaining.has(site.at, answer);
            if !has("x0_0") && !has("x0_1") {
                return None;
            }
            let [x, y, z, shared] = SIZES.map(|(letter, _)| remaining.constant(site.at, letter));
            let launched = kernels.iter().copied().filter(|kernel| has(&format!("k{kernel}")));
            let kernels = (!has("unknown")).then(|| launched.collect());
            let block = x.zip(y).zip(z).map(|((x, y), z)| [x, y, z]);
            Some((*site, Proved { block, shared, kernels }))
        };
        self.suspects.iter().filter_map(proved).collect()
    }

    /// The most dynamic shared memory that the source's opt-ins can give a kernel, if that is proved.
    pub fn opted_in(&self, kernel: usize, remaining: &Remaining<'_>) -> Option<u32> {
        let all = self.opt_ins.get(&kernel)?.iter();
        let mut own = all.filter(|&&at| remaining.has(at, &format!("k{kernel}")));
        own.try_fold(0, |most, &at| Some(most.max(remaining.constant(at, "s")?)))
    }
}

impl Answers {
    /// A statement that calls the function for `answer`.
    fn call(&mut self, answer: &str) -> String {
        let function = format!("{PREFIX}{}_{answer}", self.at);
        self.declarations += &format!("extern \"C\" void {function}(); ");
        format!("{function}();")
    }

    /// Statements that test each bit of the expression `value`.
    fn bits(&mut self, letter: &str, value: &str) -> String {
        String::from_iter((0..u32::BITS).map(|bit| {
            let [clear, set] = [0, 1].map(|state| self.call(&format!("{letter}{bit}_{state}")));
            format!("if ({value} >> {bit} & 1) {set} else {clear} ")
        }))
    }
}

impl Remaining<'_> {
    fn has(&self, at: usize, answer: &str) -> bool {
        self.0.contains(format!("{PREFIX}{at}_{answer}").as_bytes())
    }

    /// The value that [`Answers::bits`] tested, if each of its bits is constant.
    fn constant(&self, at: usize, letter: &str) -> Option<u32> {
        (0..u32::BITS).try_fold(0, |value, bit| {
            match [0, 1].map(|state| self.has(at, &format!("{letter}{bit}_{state}"))) {
                [true, false] => Some(value),
                [false, true] => Some(value | 1 << bit),
                _ => None,
            }
        })
    }
}
