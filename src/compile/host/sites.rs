//! Where host code launches kernels.

use std::ops::Range;

use memchr::memmem;

use super::guess;
use super::text::Tokens;
use crate::coverage::Launch;

/// cudafe++ writes `k<<<1, 32>>>(p)` as `(__cudaPushCallConfiguration(1, 32)) ? (void)0 : k(p)`.
pub(super) const PUSH: &str = "__cudaPushCallConfiguration";

/// One `<<<…>>>`, which may be in code that is never compiled.
pub(super) struct Site {
    /// Where [`PUSH`] starts.
    pub at: usize,
    /// The call of the kernel, with its arguments.
    pub call: Range<usize>,
    /// The kernel's name without namespaces or template arguments. `None` for a pointer.
    pub name: Option<String>,
    pub guess: Launch,
    pub has_shared_size: bool,
    /// The values of the kernel's template arguments, for those that are known numbers.
    numbers: Vec<u64>,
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
pub(super) fn function_name(mut tokens: Tokens<'_>) -> Option<String> {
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
