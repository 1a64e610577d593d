//! One cache entry, and its format on disk: a header, a checksum, then length-prefixed parts.

use crate::compile::inputs::Inputs;
use crate::hash::{Key, digest};

/// Raise this whenever the layout of an entry or the meaning of a cache key changes.
pub(super) const FORMAT: u8 = 5;

fn header() -> Vec<u8> {
    format!("fatbin-cache {FORMAT}\n").into_bytes()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CacheEntry {
    /// The headers that the tool read. They are known only after it has run, so they cannot be part
    /// of the cache key, and are checked on each hit instead.
    pub inputs: Option<Inputs>,
    /// What the tools printed.
    pub messages: String,
    pub files: Vec<Vec<u8>>,
}

/// The checksum covers the key, so an entry under the wrong name counts as damaged.
fn checksum(key: u128, body: &[u8]) -> [u8; 16] {
    Key::new("entry").number(key).number(digest(body)).finish().to_le_bytes()
}

impl CacheEntry {
    pub(super) fn encode(&self, key: u128) -> Vec<u8> {
        let inputs = self.inputs.as_ref().map(Inputs::to_string).unwrap_or_default();
        let mut bytes = [header(), vec![0; 16]].concat();
        let mut add = |part: &[u8]| {
            bytes.extend_from_slice(&(part.len() as u64).to_le_bytes());
            bytes.extend_from_slice(part);
        };
        add(inputs.as_bytes());
        add(self.messages.as_bytes());
        for file in &self.files {
            add(file);
        }
        let (sum, body) = bytes[header().len()..].split_at_mut(16);
        sum.copy_from_slice(&checksum(key, body));
        bytes
    }

    /// `None` if the entry is damaged, or has another format.
    pub(super) fn decode(key: u128, bytes: &[u8]) -> Option<Self> {
        let (sum, mut rest) = bytes.strip_prefix(&*header())?.split_first_chunk()?;
        if *sum != checksum(key, rest) {
            return None;
        }
        let inputs = match str::from_utf8(take_part(&mut rest)?).ok()? {
            "" => None,
            text => Some(Inputs::parse(text)?),
        };
        let messages = str::from_utf8(take_part(&mut rest)?).ok()?.to_owned();
        let mut files = Vec::new();
        while !rest.is_empty() {
            files.push(take_part(&mut rest)?.to_vec());
        }
        Some(CacheEntry { inputs, messages, files })
    }
}

fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.split_off(..8)?.try_into().ok()?;
    rest.split_off(..usize::try_from(u64::from_le_bytes(len)).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_changed_or_misplaced_entry_is_a_miss() {
        let inputs = Inputs::parse("2a\nk.cu\n/usr/include/a.h");
        let entry =
            CacheEntry { inputs, messages: "warning".into(), files: vec![vec![1, 2], vec![]] };
        let bytes = entry.encode(7);
        assert_eq!(CacheEntry::decode(7, &bytes), Some(entry));
        assert_eq!(CacheEntry::decode(8, &bytes), None);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 3;
            assert_eq!(
                [&changed, &bytes[..at]].map(|bytes| CacheEntry::decode(7, bytes)),
                [None, None]
            );
        }
    }
}
