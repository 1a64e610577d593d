//! Guessing the value of an expression in host code.
//!
//! A guess only chooses the launches that the host compiler is asked about. So a wrong guess costs
//! time or misses a launch, and never raises an alarm.

use super::text::{Tokens, earlier_mentions, is_name, previous_word};

/// A `dim3`. A number is one whose other dimensions are 1.
pub(super) type Value = [i64; 3];

/// How many names and brackets are followed, one inside another.
const DEEPEST: u32 = 48;
/// A declaration whose scope has not ended after this many bytes is taken to be global.
const LONGEST_FUNCTION: usize = 8 << 10;
/// How many declarations of one name are looked at.
const MOST_DECLARATIONS: usize = 32;
/// Only the compiler knows the size of a struct, and this guess has it asked.
const SIZE_OF_A_STRUCT: i64 = 1 << 20;

/// From the loosest to the tightest.
const OPERATORS: [&str; 10] =
    ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"];

/// The value of the argument or the initialiser that starts at `at`.
pub(super) fn value(text: &[u8], at: usize) -> Option<Value> {
    whole(&mut Tokens { text, at }, DEEPEST)
}

/// The value of the template argument that starts at `at`, if it is one name, literal or bracket.
pub(super) fn template_argument(text: &[u8], at: usize) -> Option<Value> {
    let mut tokens = Tokens { text, at };
    // Looking a name up is slow, and most names here are types.
    let is_plain_type =
        is_type(tokens.peek()) || matches!(tokens.peek(), b"float" | b"double" | b"bool");
    let value = if is_plain_type { None } else { operand(&mut tokens, DEEPEST) };
    value.filter(|_| matches!(tokens.peek(), b"," | b">"))
}

/// Whether the name at `at` is that of a function, and not of a variable that points to one.
pub(super) fn is_function(text: &[u8], at: usize, name: &[u8]) -> bool {
    let is_qualified = text[..at].ends_with(b"::");
    let mut found = declarations(text, at, name).map(|it| (it, previous_word(text, it) == b"void"));
    let declared =
        found.find(|&(start, is_void)| is_void || (!is_qualified && is_in_scope(text, start, at)));
    declared.is_some_and(|(_, is_void)| is_void)
}

fn whole(tokens: &mut Tokens<'_>, depth: u32) -> Option<Value> {
    let mut value = binary(tokens, 0, depth)?;
    if tokens.eat(b"?") {
        let (first, depth) = (binary(tokens, 0, depth)?, depth.checked_sub(1)?);
        let second = tokens.eat(b":").then(|| whole(tokens, depth))??;
        value = if value[0] != 0 { first } else { second };
    }
    matches!(tokens.peek(), b"," | b")" | b"}" | b";").then_some(value)
}

fn binary(tokens: &mut Tokens<'_>, loosest: usize, depth: u32) -> Option<Value> {
    let mut value = operand(tokens, depth.checked_sub(1)?)?;
    loop {
        let operator = str::from_utf8(tokens.peek()).ok()?;
        let rank = OPERATORS.iter().position(|rank| rank.split(' ').any(|it| it == operator));
        let Some(rank) = rank.filter(|&rank| rank >= loosest) else { return Some(value) };
        tokens.next();
        let ([a, ..], [b, ..]) = (value, binary(tokens, rank + 1, depth)?);
        value = number(match operator {
            "||" => i64::from(a != 0 || b != 0),
            "&&" => i64::from(a != 0 && b != 0),
            "|" => a | b,
            "^" => a ^ b,
            "&" => a & b,
            "==" => i64::from(a == b),
            "!=" => i64::from(a != b),
            "<" => i64::from(a < b),
            ">" => i64::from(a > b),
            "<=" => i64::from(a <= b),
            ">=" => i64::from(a >= b),
            "<<" => a.checked_shl(b.try_into().ok()?)?,
            ">>" => a.checked_shr(b.try_into().ok()?)?,
            "+" => a.checked_add(b)?,
            "-" => a.checked_sub(b)?,
            "*" => a.checked_mul(b)?,
            "/" => a.checked_div(b)?,
            _ => a.checked_rem(b)?,
        });
    }
}

fn number(value: i64) -> Value {
    [value, 1, 1]
}

fn operand(tokens: &mut Tokens<'_>, depth: u32) -> Option<Value> {
    let (start, deeper) = (tokens.at, depth.checked_sub(1)?);
    let value = match tokens.next()? {
        b"+" => operand(tokens, deeper)?,
        b"-" => number(operand(tokens, deeper)?[0].checked_neg()?),
        b"~" => number(!operand(tokens, deeper)?[0]),
        b"!" => number((operand(tokens, deeper)?[0] == 0).into()),
        b"true" => number(1),
        b"false" => number(0),
        b"sizeof" => number(size_of_type(tokens)?),
        b"(" if is_cast(tokens.clone()) => {
            tokens.arguments().and_then(|_| operand(tokens, deeper))?
        }
        b"(" | b"{" => dimensions(&list(tokens, depth)?)?,
        literal @ [b'0'..=b'9', ..] => number(integer(literal)?),
        _ => {
            tokens.at = start;
            let (at, name) = tokens.qualified_name()?;
            if tokens.eat(b"(") || tokens.eat(b"{") {
                match name {
                    b"min" => list(tokens, depth)?.into_iter().min()?,
                    b"max" => list(tokens, depth)?.into_iter().max()?,
                    _ if is_type(name) || name == b"static_cast" => {
                        dimensions(&list(tokens, depth)?)?
                    }
                    _ => return None,
                }
            } else {
                named(tokens.text, at, name, depth)?
            }
        }
    };
    if !tokens.eat(b".") {
        return Some(value);
    }
    let member = tokens.next()?;
    Some(number(value[[b"x", b"y", b"z"].iter().position(|it| it == &member)?]))
}

/// The values up to the bracket that closes the one just read.
fn list(tokens: &mut Tokens<'_>, depth: u32) -> Option<Vec<Value>> {
    let mut values = vec![whole(tokens, depth)?];
    while tokens.next()? == b"," {
        values.push(whole(tokens, depth)?);
    }
    Some(values)
}

fn dimensions(values: &[Value]) -> Option<Value> {
    match *values {
        [value] => Some(value),
        [[x, ..], [y, ..]] => Some([x, y, 1]),
        [[x, ..], [y, ..], [z, ..]] => Some([x, y, z]),
        _ => None,
    }
}

fn integer(literal: &[u8]) -> Option<i64> {
    let text = str::from_utf8(literal).ok()?.to_ascii_lowercase();
    // cudafe++ writes `4Ui64` for MSVC.
    let text = text.trim_end_matches("i64").trim_end_matches(['u', 'l']);
    text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16)).ok()
}

fn is_type(word: &[u8]) -> bool {
    const TYPES: &str = "char short int long signed unsigned const uint dim3 uint3 __int64";
    word.ends_with(b"_t") || TYPES.split(' ').any(|it| it.as_bytes() == word)
}

/// Whether the `(` just read holds a type and nothing else.
fn is_cast(mut tokens: Tokens<'_>) -> bool {
    let mut words = tokens.by_ref().take_while(|word| *word != b")").peekable();
    words.peek().is_some() && words.all(|word| is_type(word) || matches!(word, b"std" | b"::"))
}

fn size_of_type(tokens: &mut Tokens<'_>) -> Option<i64> {
    let mut inside = tokens.eat(b"(").then(|| tokens.clone())?;
    tokens.arguments()?;
    let Some((at, name)) = inside.qualified_name() else { return Some(8) };
    let is_struct = |start| previous_word(tokens.text, start) == b"struct";
    Some(match name {
        b"char" | b"bool" | b"int8_t" | b"uint8_t" => 1,
        b"short" | b"half" | b"__half" | b"__nv_bfloat16" | b"int16_t" | b"uint16_t" => 2,
        b"int" | b"float" | b"int32_t" | b"uint32_t" if inside.eat(b")") => 4,
        _ if is_type(name) || matches!(name, b"float" | b"double") => 8,
        _ if declarations(tokens.text, at, name).next().is_none_or(is_struct) => SIZE_OF_A_STRUCT,
        // A template's parameter is usually a number's type.
        _ => 8,
    })
}

/// The initialiser of the declaration that is in scope at `at`, or else of the nearest that is constant.
fn named(text: &[u8], at: usize, name: &[u8], depth: u32) -> Option<Value> {
    let initialiser = |start: usize| {
        let mut tokens = Tokens { text, at: start + name.len() };
        match tokens.next()? {
            b"=" => whole(&mut tokens, depth / 2),
            b"(" | b"{" => dimensions(&list(&mut tokens, depth / 2)?),
            _ => None,
        }
    };
    if text[..at].ends_with(b"::") {
        return initialiser(declarations(text, at, name).next()?);
    }
    let mut nearest = None;
    for start in declarations(text, at, name) {
        if is_in_scope(text, start, at) {
            return initialiser(start);
        }
        nearest = nearest.or(Some(start));
    }
    initialiser(nearest?)
}

/// The positions before `end` at which a name seems to be declared or assigned, from the nearest back.
fn declarations<'a>(
    text: &'a [u8],
    end: usize,
    name: &'a [u8],
) -> impl Iterator<Item = usize> + 'a {
    let is_declared = move |&at: &usize| {
        let (word, rest) = (previous_word(text, at), &text[at + name.len()..]);
        let follows_type = is_name(word) && !matches!(word, b"return" | b"case" | b"else");
        // cudafe++ writes `int *name` and `a * name`.
        let is_pointer = text[..at].ends_with(b" *") || text[..at].ends_with(b"(*");
        follows_type || is_pointer || rest.starts_with(b" = ")
    };
    earlier_mentions(text, name, end).filter(is_declared).take(MOST_DECLARATIONS)
}

fn is_in_scope(text: &[u8], declared: usize, used: usize) -> bool {
    let (mut braces, mut brackets, mut is_parameter) = (0, 0, false);
    for byte in &text[declared..used.min(declared + LONGEST_FUNCTION)] {
        match byte {
            b'(' => brackets += 1,
            b')' if brackets == 0 => is_parameter = true,
            b')' => brackets -= 1,
            b'{' => braces += 1,
            b'}' if braces <= i32::from(is_parameter) => return false,
            b'}' => braces -= 1,
            b';' if is_parameter && braces == 0 => return false,
            _ => {}
        }
    }
    true
}

#[cfg(test)]
mod tests {
    /// The guess for the text after `@`.
    fn guess(text: &str) -> Option<[i64; 3]> {
        super::value(format!("{})", text.replace('@', "")).as_bytes(), text.find('@').unwrap())
    }

    #[test]
    fn constant_expressions_are_guessed_as_cudafe_writes_them() {
        for (text, value) in [
            ("@(64 * 1024) * sizeof(float)", 262_144),
            ("@((1 << 10) + 32U) - 1Ui64", 1055),
            ("@(2048 < 4096) ? 2048 : 4096", 2048),
            ("@(static_cast< unsigned long>((int)7)) % size_t(4)", 3),
            ("@std::min(512, 0x100)", 256),
            ("const int A = 16; enum { B = A * 2, C }; void f() { @B\n# 3 \"k.cu\"\n * A", 512),
            ("struct Tile { static constexpr int N = 96; }; @Tile::N", 96),
            ("const int N = 2048; void g(int N) { } void h() { int N = 1; } void f() { @N", 2048),
            ("dim3 block(32, 8); @(block.x) * (block.y)", 256),
        ] {
            assert_eq!(guess(text), Some([value, 1, 1]), "{text}");
        }
        assert_eq!(guess("@dim3(16, 8, 2)"), Some([16, 8, 2]));
        assert_eq!(guess("const dim3 b = {4, 2}; @b"), Some([4, 2, 1]));
    }

    #[test]
    fn what_is_chosen_at_run_time_has_no_guess() {
        let deep = format!("@{}1{}", "(".repeat(10_000), ")".repeat(10_000));
        for text in
            ["const int n = 8; void f(int n) { @n", "@pick(3)", "@1 / 0", "int a = a; @a", &deep]
        {
            assert_eq!(guess(text), None, "{text}");
        }
    }
}
