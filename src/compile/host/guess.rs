//! Guessing the value of an expression in host code.
//!
//! A guess only decides which launches the host compiler is asked to confirm. So a wrong guess can
//! cost time or miss a launch, but never causes a false alarm. An expression that depends on a
//! parameter of a function or a template gets no guess.

use memchr::memmem;

use super::text::{Tokens, earlier_mentions, is_name, is_word, previous_word, stands_alone};

/// A `dim3`. A plain number `n` is `[n, 1, 1]`.
pub(in crate::compile) type Value = [i64; 3];

/// The recursion limit for nested brackets, and for names that are defined by other names.
const DEEPEST: u32 = 48;
/// A declaration whose scope has not ended after this many bytes is taken to be global.
const LONGEST_FUNCTION: usize = 8 << 10;
/// How many declarations of one name are examined, at most.
const MOST_DECLARATIONS: usize = 32;
/// The guess for an expression that seems constant but cannot be evaluated here. It is too large
/// for any GPU, so the host compiler is asked for the real value.
const ASK: Value = [i64::MAX, 1, 1];

/// C++'s binary operators, from the lowest precedence to the highest.
const OPERATORS: [&str; 10] =
    ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"];

/// The value of the argument or the initialiser that starts at `at`.
pub(in crate::compile) fn value(text: &[u8], at: usize) -> Option<Value> {
    whole(&mut Tokens { text, at }, DEEPEST)
}

/// The value of the template argument that starts at `at`, if it is a literal or a constant that is
/// initialised with a literal. Nothing else is guessed, because a wrong value would rule out the
/// template instance that is really launched.
pub(in crate::compile) fn template_argument(text: &[u8], at: usize) -> Option<u64> {
    let literal = |word: &[u8]| match word {
        b"true" | b"false" => Some(u64::from(word == b"true")),
        _ => integer(word),
    };
    let mut tokens = Tokens { text, at };
    let word = tokens.next().filter(|_| matches!(tokens.peek(), b"," | b">"))?;
    // Looking a name up is slow, and most names here are types.
    if literal(word).is_some() || is_type(word) || matches!(word, b"float" | b"double" | b"bool") {
        return literal(word);
    }
    let initialiser = |start: usize| {
        let mut rest = Tokens { text, at: start + word.len() };
        rest.eat(b"=").then(|| literal(rest.next()?))?.filter(|_| rest.eat(b";"))
    };
    let value = initialiser(declarations(text, at, word).find(|&it| is_in_scope(text, it, at))?)?;
    // A reopened namespace or a later class member could bring another constant of this name into
    // scope, so all constants of this name must have the same value.
    let assigned = [word, b" = "].concat();
    let mut others = memmem::find_iter(text, &assigned)
        .filter(|&start| stands_alone(text, start, word) && !is_in_template_head(text, start));
    others.all(|start| initialiser(start) == Some(value)).then_some(value)
}

/// Whether the name at `at` is that of a function, and not of a variable that points to one.
pub(in crate::compile) fn is_function(text: &[u8], at: usize, name: &[u8]) -> bool {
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
        value = if value == ASK {
            ASK
        } else if value[0] != 0 {
            first
        } else {
            second
        };
    }
    matches!(tokens.peek(), b"," | b")" | b"}" | b"]" | b";").then_some(value)
}

fn binary(tokens: &mut Tokens<'_>, loosest: usize, depth: u32) -> Option<Value> {
    let mut value = operand(tokens, depth.checked_sub(1)?)?;
    while let Some(rank) = operator_rank(tokens.peek()).filter(|&rank| rank >= loosest) {
        let operator = tokens.next()?;
        let ([a, ..], [b, ..]) = (value, binary(tokens, rank + 1, depth)?);
        value = if a == ASK[0] || b == ASK[0] { ASK } else { number(apply(operator, a, b)?) };
    }
    Some(value)
}

/// The precedence of a binary operator, or `None` if the token is not one.
pub(in crate::compile) fn operator_rank(token: &[u8]) -> Option<usize> {
    OPERATORS.iter().position(|rank| rank.split(' ').any(|it| it.as_bytes() == token))
}

pub(in crate::compile) fn apply(operator: &[u8], a: i64, b: i64) -> Option<i64> {
    Some(match operator {
        b"||" => i64::from(a != 0 || b != 0),
        b"&&" => i64::from(a != 0 && b != 0),
        b"|" => a | b,
        b"^" => a ^ b,
        b"&" => a & b,
        b"==" => i64::from(a == b),
        b"!=" => i64::from(a != b),
        b"<" => i64::from(a < b),
        b">" => i64::from(a > b),
        b"<=" => i64::from(a <= b),
        b">=" => i64::from(a >= b),
        b"<<" => a.checked_mul(2_i64.checked_pow(b.try_into().ok()?)?)?,
        b">>" => a.checked_shr(b.try_into().ok()?)?,
        b"+" => a.checked_add(b)?,
        b"-" => a.checked_sub(b)?,
        b"*" => a.checked_mul(b)?,
        b"/" => a.checked_div(b)?,
        _ => a.checked_rem(b)?,
    })
}

fn number(value: i64) -> Value {
    [value, 1, 1]
}

fn operand(tokens: &mut Tokens<'_>, depth: u32) -> Option<Value> {
    let (start, deeper) = (tokens.at, depth.checked_sub(1)?);
    let mut value = match tokens.next()? {
        b"+" => operand(tokens, deeper)?,
        b"-" => number(operand(tokens, deeper)?[0].checked_neg()?),
        b"~" => number(!operand(tokens, deeper)?[0]),
        b"!" => number((operand(tokens, deeper)?[0] == 0).into()),
        b"true" => number(1),
        b"false" => number(0),
        b"sizeof" if tokens.peek() != b"(" => tokens.qualified_name().map(|_| ASK)?,
        b"sizeof" | b"alignof" | b"__alignof__" => size_of_type(tokens)?.map_or(ASK, number),
        b"(" if is_cast(tokens.clone()) => {
            tokens.arguments().and_then(|_| operand(tokens, deeper))?
        }
        b"(" | b"{" => dimensions(&list(tokens, depth)?),
        literal @ [b'0'..=b'9', ..] => {
            integer(literal).and_then(|it| it.try_into().ok()).map_or(ASK, number)
        }
        _ => {
            tokens.at = start;
            let (at, name) = tokens.qualified_name()?;
            if tokens.eat(b"(") || tokens.eat(b"{") {
                let values = list(tokens, depth)?;
                match name {
                    b"min" if !values.contains(&ASK) => values.into_iter().min()?,
                    b"max" => values.into_iter().max()?,
                    _ if is_type(name) || name == b"static_cast" => dimensions(&values),
                    _ => ASK,
                }
            } else {
                named(tokens.text, at, name, depth)?
            }
        }
    };
    // Subscripts and members. The digits after a decimal point are also read as a member, so a
    // floating-point literal gives `ASK`.
    loop {
        if tokens.eat(b"[") {
            value = list(tokens, depth).map(|_| ASK)?;
        } else if tokens.eat(b".") {
            let member = tokens.next()?;
            let side = [b"x", b"y", b"z"].iter().position(|it| it == &member);
            value = side.filter(|_| value != ASK).map_or(ASK, |side| number(value[side]));
        } else {
            return Some(value);
        }
    }
}

/// Reads comma-separated values, up to the bracket that closes the one just read.
fn list(tokens: &mut Tokens<'_>, depth: u32) -> Option<Vec<Value>> {
    if tokens.eat(b")") || tokens.eat(b"}") {
        return Some(Vec::new());
    }
    let mut values = vec![whole(tokens, depth)?];
    while tokens.next()? == b"," {
        values.push(whole(tokens, depth)?);
    }
    Some(values)
}

fn dimensions(values: &[Value]) -> Value {
    match *values {
        [value] => value,
        [[x, ..], [y, ..]] => [x, y, 1],
        [[x, ..], [y, ..], [z, ..]] => [x, y, z],
        _ => ASK,
    }
}

pub(in crate::compile) fn integer(literal: &[u8]) -> Option<u64> {
    let text = str::from_utf8(literal).ok()?.to_ascii_lowercase();
    // cudafe++ writes `4Ui64` for MSVC.
    let text = text.trim_end_matches("i64").trim_end_matches(['u', 'l']);
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        _ => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok()
}

fn is_type(word: &[u8]) -> bool {
    const TYPES: &str = "char short int long signed unsigned const uint dim3 uint3 __int64";
    word.ends_with(b"_t") || TYPES.split(' ').any(|it| it.as_bytes() == word)
}

/// Whether the `(` just read starts a cast. An unknown name in brackets is taken for a type if a
/// value follows the brackets.
fn is_cast(mut tokens: Tokens<'_>) -> bool {
    let words = Vec::from_iter(tokens.by_ref().take_while(|word| *word != b")").take(8));
    let is_value_next = tokens.peek().first().is_some_and(|&byte| is_word(byte) || byte == b'(');
    let is_part =
        |word: &&[u8]| is_type(word) || *word == b"::" || (is_value_next && is_name(word));
    !words.is_empty() && words.iter().all(is_part)
}

/// Evaluates the bracketed operand of `sizeof`. The inner `None` means that only the compiler knows
/// the size.
fn size_of_type(tokens: &mut Tokens<'_>) -> Option<Option<i64>> {
    let mut inside = tokens.eat(b"(").then(|| tokens.clone())?;
    tokens.arguments()?;
    let Some((at, name)) = inside.qualified_name().filter(|_| inside.eat(b")")) else {
        return Some(None);
    };
    let is_parameter =
        |start: usize| matches!(tokens.text.get(start + name.len()), Some(b',' | b'>'));
    Some(match name {
        b"char" | b"bool" | b"int8_t" | b"uint8_t" => Some(1),
        b"short" | b"half" | b"__half" | b"__nv_bfloat16" | b"int16_t" | b"uint16_t" => Some(2),
        b"int" | b"unsigned" | b"float" | b"int32_t" | b"uint32_t" => Some(4),
        b"long" | b"double" | b"size_t" | b"int64_t" | b"uint64_t" => Some(8),
        // A template parameter usually stands for a numeric type, so guess 8 bytes.
        _ => declarations(tokens.text, at, name).next().is_some_and(is_parameter).then_some(8),
    })
}

/// The value of `name`, from the initialiser of the declaration that is in scope at `at`. A name
/// from a class or a namespace could mean any of its declarations, so they must all agree.
fn named(text: &[u8], at: usize, name: &[u8], depth: u32) -> Option<Value> {
    let initialiser = |start: usize| {
        let mut tokens = Tokens { text, at: start + name.len() };
        match tokens.next()? {
            b"=" => whole(&mut tokens, depth / 2),
            b"(" | b"{" => Some(dimensions(&list(&mut tokens, depth / 2)?)),
            b"[" => tokens.arguments().filter(|_| tokens.eat(b"=")).map(|_| ASK),
            _ => None,
        }
    };
    let mut others = Vec::new();
    for start in declarations(text, at, name) {
        if !text[..at].ends_with(b"::") && is_in_scope(text, start, at) {
            return initialiser(start);
        }
        others.push(start);
    }
    // Evaluating several declarations at every level of nesting would be slow, so a deeply nested
    // name is left to the compiler.
    if others.len() > 1 && depth < DEEPEST / 2 {
        return Some(ASK);
    }
    let mut values = others.into_iter().map(initialiser);
    let nearest = values.next().unwrap_or(Some(ASK));
    if values.all(|value| value == nearest) { nearest } else { Some(ASK) }
}

/// The positions before `end` at which a name seems to be declared or assigned, from the nearest back.
fn declarations<'a>(
    text: &'a [u8],
    end: usize,
    name: &'a [u8],
) -> impl Iterator<Item = usize> + 'a {
    let is_declaration = move |&at: &usize| is_declared(text, at, name);
    earlier_mentions(text, name, end).filter(is_declaration).take(MOST_DECLARATIONS)
}

fn is_declared(text: &[u8], at: usize, name: &[u8]) -> bool {
    let (before, word, rest) = (&text[..at], previous_word(text, at), &text[at + name.len()..]);
    let follows_type = is_name(word) && !matches!(word, b"return" | b"case" | b"else");
    // cudafe++ writes `int *name` and `T &&name`, but `a * name` and `f(a, &name)`.
    let type_end = before.iter().rposition(|byte| !b"*&".contains(byte)).unwrap_or_default();
    let is_pointer = before.ends_with(b"(*")
        || (type_end + 1 < at && before[type_end] == b' ' && !before[..type_end].ends_with(b","));
    let follows_another = before.ends_with(b"), ") || before.ends_with(b"}, ");
    follows_type
        || is_pointer
        || rest.starts_with(b" = ")
        || (follows_another && matches!(rest, [b'(' | b'{', ..]))
}

/// Whether `name` is declared as anything but a `void` function, anywhere in the text.
pub(in crate::compile) fn names_a_variable(text: &[u8], name: &[u8]) -> bool {
    // In a list of parameters, `void name(int *)` declares a pointer.
    let is_function = |at: usize| {
        let before = text[..at].trim_ascii_end().strip_suffix(b"void").map(<[u8]>::trim_ascii_end);
        previous_word(text, at) == b"void" && !matches!(before, Some([.., b'(' | b',']))
    };
    let is_variable = |at: usize| is_declared(text, at, name) && !is_function(at);
    memmem::find_iter(text, name).any(|at| stands_alone(text, at, name) && is_variable(at))
}

/// Whether a position is between the angle brackets that follow `template`.
fn is_in_template_head(text: &[u8], at: usize) -> bool {
    let statement = &text[memchr::memrchr3(b';', b'{', b'}', &text[..at]).unwrap_or(0)..at];
    memmem::find(statement, b"template<").is_some_and(|start| {
        let count = |bracket| memchr::memchr_iter(bracket, &statement[start..]).count();
        count(b'<') > count(b'>')
    })
}

fn is_in_scope(text: &[u8], declared: usize, used: usize) -> bool {
    let (mut braces, mut brackets, mut is_parameter) = (0, 0, is_in_template_head(text, declared));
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
            ("dim3 grid(n), block(16); @block", 16),
            ("@(u32)96", 96),
            ("dim3 block(32, 8); @(block.x) * (block.y)", 256),
        ] {
            assert_eq!(guess(text), Some([value, 1, 1]), "{text}");
        }
        assert_eq!(guess("@dim3(16, 8, 2)"), Some([16, 8, 2]));
        assert_eq!(guess("const dim3 b = {4, 2}; @b"), Some([4, 2, 1]));
    }

    #[test]
    fn a_constant_that_is_not_understood_is_left_to_the_compiler() {
        for text in [
            "struct A { static const int N = 256; }; struct B { static const int N = 64; }; @A::N",
            "@4096 * sizeof(float4)",
            "@sizeof(float[128][128]) / 2",
            "enum { A = 255, B }; @B",
            "const int SIZES[2] = {1, 2}; @(SIZES[1])",
            "constexpr Config c{256, 1}; @c.threads",
            "@(size_t)((64.0) * (1024))",
            "@bytes_for(128)",
            "@Config::bytes< 256> () + 1",
            "@sizeof tile",
        ] {
            assert_eq!(guess(text), Some(super::ASK), "{text}");
        }
    }

    #[test]
    fn a_template_argument_has_a_value_only_if_that_is_certain() {
        for (text, value) in [
            ("k< @64U, T>", Some(64)),
            ("constexpr int N = 64; void f() { k< @N>", Some(64)),
            ("template< int N = 64, class T> void f() { k< @N>", None),
            ("template< class T> void f() { constexpr int N = sizeof(T); k< @N>", None),
            ("template< class T> void f() { k< @sizeof(T)>", None),
            (
                "const int N = 8; template< template< class> class C, int N = 2> void g() { } k< @N>",
                Some(8),
            ),
            ("namespace n { const int N = 2; } const int N = 8; namespace n { k< @N>", None),
            ("const int N = 8; struct S { void f() { k< @N>; } static const int N = 2; };", None),
            ("const int N = 8; template< int N> void g() { } void f() { k< @N>", Some(8)),
            ("const int N = 8; template< class T, int N = 2> struct S; void f() { k< @N>", Some(8)),
            ("const int N = 8; template< int N> struct S { void g() { } void f() { k< @N>", None),
        ] {
            let at = text.find('@').unwrap();
            assert_eq!(
                super::template_argument(text.replace('@', "").as_bytes(), at),
                value,
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_chosen_at_run_time_has_no_guess() {
        let deep = format!("@{}1{}", "(".repeat(10_000), ")".repeat(10_000));
        for text in [
            "const int n = 8; void f(int n) { @n",
            "void f(int n) { @pick(n)",
            "@1 / 0",
            "int a = a; @a",
            &deep,
        ] {
            assert_eq!(guess(text), None, "{text}");
        }
    }
}
