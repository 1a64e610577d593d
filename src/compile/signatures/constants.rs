//! The values of array lengths, alignments and enumerators. What cannot be worked out exactly has none.

use super::declarations::{is_among, text};
use super::definitions::Types;
use super::scopes::{Kind, Name};
use crate::compile::host::guess::{self, operator_rank};
use crate::compile::host::text::Tokens;

impl<'a> Types<'a> {
    /// The value of the expression that starts at `at`.
    pub fn constant(&mut self, at: usize) -> Option<i128> {
        if let Some(&known) = self.constants.get(&at) {
            return known;
        }
        self.constants.insert(at, None);
        let mut tokens = Tokens { text: self.code, at };
        let value = self.binary(&mut tokens, 0).filter(|_| is_among(", ) ] } ;", tokens.peek()));
        self.constants.insert(at, value);
        value
    }

    /// The name and the value of each enumerator that starts before `end`, in the list that starts at `start`.
    pub fn enumerators(&mut self, start: usize, end: usize) -> Option<Vec<(&'a str, i128)>> {
        let mut values = Vec::<(_, i128)>::new();
        for at in (Tokens { text: self.code, at: start }).arguments()? {
            let mut tokens = Tokens { text: self.code, at };
            let name = tokens.next()?;
            if at > end || name == b"}" {
                break;
            }
            super::declarations::Attributes::default().read(&mut tokens);
            let next = values.last().map_or(0, |(_, last)| last + 1);
            values.push((
                text(name),
                if tokens.eat(b"=") { self.constant(tokens.at)? } else { next },
            ));
        }
        Some(values)
    }

    /// The operands' types are not followed, so nothing is computed that one of them could wrap.
    fn binary(&mut self, tokens: &mut Tokens<'a>, loosest: usize) -> Option<i128> {
        let mut value = self.deeper(|types| types.operand(tokens))?;
        while let Some(rank) = operator_rank(tokens.peek()).filter(|&rank| rank >= loosest) {
            let operator = tokens.next()?;
            let (a, b) = (value.try_into().ok()?, self.binary(tokens, rank + 1)?.try_into().ok()?);
            value = guess::apply(operator, a, b).filter(|&it| a >= 0 && b >= 0 && it >= 0)?.into();
            let is_wide_bit = operator == b"<<" && a == 1;
            (value <= u32::MAX.into() || is_wide_bit).then_some(())?;
        }
        Some(value)
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Option<i128> {
        let start = tokens.clone();
        match tokens.next()? {
            b"(" => self.binary(tokens, 0).filter(|_| tokens.eat(b")")),
            b"-" => {
                let is_unsigned =
                    text(tokens.peek()).trim_end_matches(['l', 'L']).ends_with(['u', 'U']);
                self.deeper(|types| types.operand(tokens)).filter(|_| !is_unsigned).map(|it| -it)
            }
            b"~" => {
                let literal = text(tokens.next()?).to_ascii_lowercase();
                let is_wide = literal.contains('l') || literal.ends_with("i64");
                let all = [[-1, -1], [u32::MAX.into(), u64::MAX.into()]];
                let all: i128 = all[usize::from(literal.contains('u'))][usize::from(is_wide)];
                Some(all ^ i128::from(guess::integer(literal.as_bytes())?))
            }
            word @ (b"true" | b"false") => Some((word == b"true").into()),
            word @ (b"sizeof" | b"alignof" | b"__alignof__") => {
                let layout = tokens.eat(b"(").then(|| self.declaration(tokens))??.of.layout?;
                tokens
                    .eat(b")")
                    .then_some(if word == b"sizeof" { layout.size } else { layout.align }.into())
            }
            &[b'\'', character, b'\''] => Some(character.into()),
            literal @ [b'0'..=b'9', ..] => guess::integer(literal).map(i128::from),
            _ => {
                *tokens = start;
                let name = Name::read(tokens)?;
                let found =
                    self.scopes.look_up(&name, &[Kind::Constant, Kind::Enumerator, Kind::Alias])?;
                let mut rest = Tokens { text: self.code, at: found.at + name.word.len() };
                match found.kind {
                    Kind::Enumerator => Some(self.enumerators(found.start, found.at)?.last()?.1),
                    Kind::Constant => rest.next().and_then(|_| self.constant(rest.at)),
                    _ => {
                        rest.at = found.start;
                        rest.eat(b"using").then(|| self.constant(rest.at))?
                    }
                }
            }
        }
    }
}
