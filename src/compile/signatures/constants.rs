//! The values of array lengths, alignments and enumerators.
//!
//! cicc's C has only literals in those places. C++ has expressions, which are evaluated here
//! without tracking every operand's type. So the host compiler must confirm any value that is more
//! than a literal.

use super::declarations::{Attributes, Type, is_among, text};
use super::definitions::Types;
use super::scopes::{Kind, Name};
use crate::compile::host::guess::{self, operator_rank};
use crate::compile::host::text::Tokens;

impl<'a> Types<'a> {
    /// The value of the expression that starts at `at`.
    pub fn constant(&mut self, at: usize) -> Option<i128> {
        let mut tokens = Tokens { text: self.code, at };
        let mut words = tokens.clone().skip_while(|word| *word == b"(");
        let is_literal = words.next().is_some_and(|it| guess::integer(it).is_some())
            && words.find(|word| *word != b")").is_some_and(|it| is_among(", ] } ;", it));
        self.doubts += usize::from(!is_literal);
        if let Some(&known) = self.constants.get(&at) {
            return known;
        }
        self.constants.insert(at, None);
        let value = self.binary(&mut tokens, 0).filter(|_| is_among(", ) ] } ;", tokens.peek()));
        self.constants.insert(at, value);
        value
    }

    /// The names and values of an enum's enumerators. The list starts at `start`, and enumerators
    /// that start after `end` are left out.
    pub fn enumerators(&mut self, start: usize, end: usize) -> Option<Vec<(&'a str, i128)>> {
        let mut values = Vec::<(_, i128)>::new();
        for at in (Tokens { text: self.code, at: start }).arguments()? {
            let mut tokens = Tokens { text: self.code, at };
            let name = tokens.next()?;
            if at > end || name == b"}" {
                break;
            }
            Attributes::default().read(&mut tokens);
            let next = values.last().map_or(0, |(_, last)| last + 1);
            values.push((
                text(name),
                if tokens.eat(b"=") { self.constant(tokens.at)? } else { next },
            ));
        }
        Some(values)
    }

    fn binary(&mut self, tokens: &mut Tokens<'a>, loosest: usize) -> Option<i128> {
        let mut value = self.deeper(|types| types.operand(tokens))?;
        while let Some(rank) = operator_rank(tokens.peek()).filter(|&rank| rank >= loosest) {
            let operator = tokens.next()?;
            let (a, b) = (value.try_into().ok()?, self.binary(tokens, rank + 1)?.try_into().ok()?);
            value = guess::apply(operator, a, b)?.into();
        }
        Some(value)
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Option<i128> {
        let start = tokens.clone();
        match tokens.next()? {
            b"(" => {
                let mut cast = tokens.clone();
                match self
                    .specifiers(&mut cast)
                    .filter(|it| it.of.layout.is_some() && cast.eat(b")"))
                {
                    Some(to) => {
                        *tokens = cast;
                        wrapped(self.deeper(|types| types.operand(tokens))?, &to.of)
                    }
                    None => self.binary(tokens, 0).filter(|_| tokens.eat(b")")),
                }
            }
            b"-" => self.deeper(|types| types.operand(tokens)).map(|value| -value),
            b"~" => {
                let is_unsigned_int = tokens.peek().ends_with(b"U");
                let value = self.deeper(|types| types.operand(tokens))?;
                Some(if is_unsigned_int { value ^ i128::from(u32::MAX) } else { !value })
            }
            word @ (b"true" | b"false") => Some((word == b"true").into()),
            word @ (b"sizeof" | b"alignof" | b"__alignof__") => {
                let layout = tokens.eat(b"(").then(|| self.declaration(tokens))??.of.layout?;
                let value = if word == b"sizeof" { layout.size } else { layout.align };
                tokens.eat(b")").then_some(value.into())
            }
            &[b'\'', character, b'\''] => Some(character.into()),
            literal @ [b'0'..=b'9', ..] => guess::integer(literal).map(i128::from),
            _ => {
                *tokens = start;
                self.named_constant(&Name::read(tokens)?)
            }
        }
    }

    fn named_constant(&mut self, name: &Name<'_>) -> Option<i128> {
        let found = self.scopes.look_up(name, &[Kind::Variable, Kind::Enumerator, Kind::Alias])?;
        let mut statement = Tokens { text: self.code, at: found.start };
        match found.kind {
            Kind::Enumerator => Some(self.enumerators(found.start, found.at)?.last()?.1),
            Kind::Variable => {
                let mut rest = Tokens { text: self.code, at: found.at + name.word.len() };
                let value = is_among("= {", rest.next()?).then(|| self.constant(rest.at))??;
                wrapped(value, &self.specifiers(&mut statement)?.of).or(Some(value))
            }
            _ => statement.eat(b"using").then(|| self.constant(statement.at))?,
        }
    }
}

/// Wraps `value` to the range of the integer type `to`, as a C cast does.
pub(super) fn wrapped(value: i128, to: &Type) -> Option<i128> {
    let unused = 128_u32.checked_sub(to.layout?.size.checked_mul(8)?).filter(|&bits| bits < 128)?;
    let is_unsigned = to.rust.starts_with('u') || to.rust == "c_ulong";
    let top = value << unused;
    Some(if is_unsigned { (top as u128 >> unused) as i128 } else { top >> unused })
}
