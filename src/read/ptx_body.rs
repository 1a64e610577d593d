//! Whether a kernel's PTX does any work. An `#if` can leave a body empty, or only a trap.

use memchr::memmem;

use super::ptx::Tokens;
use crate::arch::Body;

/// A kernel works if it writes memory, or hands its parameters to a function.
pub(super) fn classify(body: &[u8], has_parameters: bool) -> Body {
    // Nearly every kernel has both, near its end and its start, and so needs no further reading.
    if memmem::rfind(body, b"\tst.global").is_some() && memmem::find(body, b" bra").is_some() {
        return Body::Works;
    }
    let (mut writes, mut calls, mut prints, mut loads, mut branches) =
        (false, false, false, false, false);
    let mut tokens = Tokens::new(body);
    while let Some(token) = tokens.next() {
        let mut traps = token == b"trap";
        match token {
            b"bra" | b"@" | b"ret" | b"exit" => branches = true,
            b"atom" | b"red" | b"sust" | b"sured" | b"multimem" | b".store" | b".bulk" => {
                writes = true
            }
            b"st" => {
                // With `-G`, a kernel's own variables are at `[%SP+8]`.
                let is_private = |word: &[u8]| matches!(word, b".local" | b".param" | b"%SP");
                writes |= !tokens.by_ref().take_while(|word| *word != b",").any(is_private);
            }
            b"call" => {
                let is_builtin = |word: &&[u8]| {
                    matches!(*word, b"vprintf" | b"__assertfail" | b"__assert_fail" | b"__trap")
                };
                match tokens.by_ref().take_while(|word| *word != b";").find(is_builtin) {
                    Some(b"vprintf") => prints = true,
                    Some(_) => traps = true,
                    None => calls = true,
                }
            }
            _ => loads |= memmem::find(token, b"_param_").is_some() && token != b"temp_param_reg",
        }
        if traps && !branches {
            return Body::Empty;
        }
    }
    if writes || (calls && loads) {
        Body::Works
    } else if has_parameters && !loads && !calls && !prints {
        Body::Empty
    } else {
        Body::WritesNothing
    }
}
