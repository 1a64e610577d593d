//! What PTX declares of a kernel before its body: the parameters, the block and the cluster.

use super::ptx::Tokens;
use crate::arch::{BlockBound, Kernel, volume};

/// `parameters` follows the `(` of the list, and `directives` is the text from there to the body.
pub(super) fn describe(kernel: &mut Kernel, parameters: &[u8], directives: &[u8]) {
    let declared = parameters.split(|&byte| byte == b',').map(Tokens::new).map(Vec::from_iter);
    let declared = declared.filter(|words| !matches!(words[..], [] | [b")"]));
    kernel.parameters = declared.map(|words| size(&words)).collect();
    let words = Vec::from_iter(Tokens::new(directives));
    let sides = |directive: &[u8]| {
        let operands = &words[words.iter().position(|word| *word == directive)? + 1..];
        let mut given =
            operands.iter().filter(|word| **word != b",").map_while(|word| number(word)).fuse();
        Some([(); 3].map(|()| given.next().unwrap_or(1)))
    };
    let at_most = || sides(b".maxntid").map(volume).map(BlockBound::AtMost);
    kernel.block = sides(b".reqntid").map(BlockBound::Exactly).or_else(at_most);
    kernel.cluster = sides(b".reqnctapercluster").map(volume);
}

/// The bytes of `.param .u64 name` or of `.param .align 8 .b8 name[24]`.
fn size(words: &[&[u8]]) -> Option<u32> {
    let bits = words.iter().find_map(|word| match word {
        [b'.', b'b' | b'u' | b's' | b'f', bits @ ..] => number(bits),
        _ => None,
    })?;
    let lengths = words.windows(2).filter(|pair| pair[0] == b"[").map(|pair| number(pair[1]));
    Some(volume(lengths.chain([Some(bits / 8)]).collect::<Option<Vec<_>>>()?))
}

fn number(word: &[u8]) -> Option<u32> {
    let text = str::from_utf8(word).ok()?.trim_end_matches('U');
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}
