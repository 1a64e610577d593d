//! Whether a kernel's PTX does any work. An `#if` can leave a body that is empty, or that only
//! traps or prints a message.
//!
//! Each body is reduced to a set of effects, and gains the effects of the functions that it calls.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;

use super::ptx::Tokens;
use crate::arch::{Body, Kernel};

type Effects = u8;

/// It writes memory that outlives the launch, or calls a function that is not in this text.
const WRITES: Effects = 1;
/// It reads such memory, or a clock.
const READS: Effects = 1 << 1;
/// It traps or fails an assertion before any branch.
const ALWAYS_FAILS: Effects = 1 << 2;
const TRAPS: Effects = 1 << 3;
const ASSERTS: Effects = 1 << 4;
/// It refers to the text of a condition that is never true, as `assert(false)` does.
const NAMES_FALSE: Effects = 1 << 5;
/// It prints a message that has no values in it.
const COMPLAINS: Effects = 1 << 6;
const READS_THREAD_INDEX: Effects = 1 << 7;

/// The bodies in one PTX text. A function may be defined after its callers.
#[derive(Default)]
pub(super) struct Bodies<'a> {
    /// The name, the parameter list, the directives and the body of each kernel.
    kernels: Vec<[&'a [u8]; 4]>,
    /// By the name of a kernel or a function.
    effects: BTreeMap<&'a [u8], Effects>,
    /// The variables that hold the text of a condition that is never true.
    false_texts: BTreeSet<&'a [u8]>,
    /// For each function, its callers, each with a mask of the effects that it inherits.
    callers: BTreeMap<&'a [u8], Vec<(&'a [u8], Effects)>>,
}

impl<'a> Bodies<'a> {
    pub fn add_kernel(&mut self, parts @ [name, .., body]: [&'a [u8]; 4]) {
        self.kernels.push(parts);
        self.add_function(name, body);
    }

    pub fn add_function(&mut self, name: &'a [u8], body: &'a [u8]) {
        let effects = self.own_effects(name, body);
        self.effects.insert(name, effects);
    }

    /// Notes a variable if its initialiser spells a condition such as `false` or `0 && "reason"`.
    pub fn add_variable(&mut self, name: &'a [u8], initialiser: &[u8]) {
        let bytes = Tokens::new(initialiser)
            .take(64)
            .filter_map(|it| str::from_utf8(it).ok()?.parse().ok());
        let text: Vec<u8> = bytes.filter(|byte| !b"\0 ()".contains(byte)).collect();
        let first = text.split(|&byte| byte == b'&').next().unwrap_or_default();
        if matches!(first, b"false" | b"0" | [b'!', b'"', ..]) {
            self.false_texts.insert(name);
        }
    }

    fn own_effects(&mut self, name: &'a [u8], body: &'a [u8]) -> Effects {
        // Nearly every kernel has a store near its end. Finding that first lets the loop below stop
        // at the first branch.
        let mut effects = if memmem::rfind(body, b"\tst.global").is_some() { WRITES } else { 0 };
        let (mut has_branched, mut prints, mut uses_stack) = (false, false, false);
        let mut tokens = Tokens::new(body);
        while let Some(token) = tokens.next() {
            let always = if has_branched { 0 } else { ALWAYS_FAILS };
            match token {
                b"bra" | b"brx" | b"@" | b"ret" | b"exit" => has_branched = true,
                b"trap" | b"brkpt" => effects |= TRAPS | always,
                b"sust" | b"sured" | b"multimem" | b"tensormap" | b"discard" | b".store"
                | b".bulk" => effects |= WRITES,
                b"ldu" | b"cp" | b"tex" | b"tld4" | b"suld" | b"prefetch" | b"applypriority"
                | b".load" | b"nanosleep" | b"%clock" | b"%clock64" | b"%globaltimer" => {
                    effects |= READS
                }
                b"%tid" | b"%ctaid" | b"%laneid" => effects |= READS_THREAD_INDEX,
                b"ld" | b"st" | b"atom" | b"red" => {
                    // With `-G`, a function's own variables are at `[%SP+8]`.
                    let is_private =
                        |word: &&[u8]| matches!(*word, b".local" | b"%SP" | b".param" | b".shared");
                    match tokens.by_ref().take_while(|word| *word != b"]").find(is_private) {
                        None => effects |= if token == b"ld" { READS } else { WRITES },
                        Some(space) => uses_stack |= matches!(space, b".local" | b"%SP"),
                    }
                }
                b"call" => match callee(&mut tokens) {
                    b"vprintf" => prints = true,
                    b"__assertfail" => effects |= ASSERTS | always,
                    callee => {
                        self.callers.entry(callee).or_default().push((name, !ALWAYS_FAILS | always))
                    }
                },
                _ if self.false_texts.contains(token) => effects |= NAMES_FALSE,
                _ => {}
            }
            if has_branched && effects & WRITES != 0 {
                break;
            }
        }
        // The values for `printf` are passed on the stack.
        effects | if prints && !uses_stack { COMPLAINS } else { 0 }
    }

    pub fn into_kernels(mut self) -> Vec<Kernel> {
        let mut changed = Vec::from_iter(self.callers.keys().copied());
        while let Some(callee) = changed.pop() {
            let given = *self.effects.entry(callee).or_insert(WRITES);
            for &(caller, taken) in self.callers.get(callee).into_iter().flatten() {
                let effects = self.effects.entry(caller).or_default();
                if given & taken & !*effects != 0 {
                    *effects |= given & taken;
                    changed.push(caller);
                }
            }
        }
        let kernel = |&[name, parameters, directives, body]: &[&[u8]; 4]| {
            let body = classify(self.effects[name], parameters, body);
            let mut kernel = Kernel::new(String::from_utf8_lossy(name), body);
            super::ptx_entry::describe(&mut kernel, parameters, directives);
            kernel
        };
        self.kernels.iter().map(kernel).collect()
    }
}

/// The name or the register in the rest of `call.uni (retval0), name, (param0);`.
fn callee<'a>(tokens: &mut Tokens<'a>) -> &'a [u8] {
    let mut words = tokens.skip_while(|word| word.starts_with(b"."));
    match words.next() {
        Some(b"(") => words.skip_while(|word| *word != b")").nth(2),
        name => name,
    }
    .unwrap_or_default()
}

/// Decides whether a kernel works. A kernel that writes no memory may be meant to check or print
/// its input. So it is empty only if two of these are true: it ignores its parameters, it reads no
/// memory, and it gives up with a trap, an assertion or a fixed message.
fn classify(effects: Effects, parameters: &[u8], body: &[u8]) -> Body {
    let has = |wanted: Effects| effects & wanted == wanted;
    if has(ALWAYS_FAILS) {
        return Body::Empty;
    } else if has(WRITES) {
        return Body::Works;
    }
    let used = used_words(body);
    // Whether each parameter is used, and whether it is wide enough to hold a pointer.
    let mut uses = Vec::new();
    for parameter in parameters.split(|&byte| byte == b',') {
        let words = Vec::from_iter(Tokens::new(parameter));
        if let Some(name) = words.iter().find(|word| is_name(word)) {
            let is_wide = words.iter().any(|word| matches!(*word, b".u64" | b".b64" | b"["));
            uses.push((used.contains(name), is_wide));
        }
    }
    let ignores = uses.contains(&(false, true))
        || (!uses.is_empty() && uses.iter().all(|(is_used, _)| !is_used));
    let aborts = has(TRAPS) || has(ASSERTS | NAMES_FALSE);
    let gives_up = aborts || has(COMPLAINS);
    // A kernel without a pointer parameter may be a "hello world" that only prints, or may trap to
    // check a number. So giving up counts against it only if it traps and reads its thread index.
    let was_given_work =
        uses.iter().any(|(_, is_wide)| *is_wide) || (aborts && has(READS_THREAD_INDEX));
    let is_empty =
        if has(READS) { ignores && gives_up } else { ignores || (gives_up && was_given_work) };
    if is_empty { Body::Empty } else { Body::WritesNothing }
}

/// The registers and parameters whose values are used for more than a copy. Copies do not count,
/// because `-G` copies every parameter.
fn used_words(body: &[u8]) -> BTreeSet<&[u8]> {
    let (mut used, mut copies) = (BTreeSet::new(), Vec::new());
    for statement in body.split(|&byte| byte == b';') {
        let words = Vec::from_iter(Tokens::new(statement));
        let is_copy = |pair: &[&[u8]]| matches!(pair, [b"ld", b".param"] | [b"mov" | b"cvta", _]);
        match words.windows(2).position(is_copy) {
            Some(at) => copies
                .push(Vec::from_iter(words[at + 1..].iter().copied().filter(|word| is_name(word)))),
            None => used.extend(words),
        }
    }
    for operands in copies.iter().rev() {
        if operands.iter().any(|operand| used.contains(operand)) {
            used.extend(operands);
        }
    }
    used
}

pub(super) fn is_name(word: &[u8]) -> bool {
    matches!(word, [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%', ..])
}
