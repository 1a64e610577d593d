//! Telling contents apart. These hashes guard against accidents, not against an attacker.

use std::sync::LazyLock;

use siphasher::sip128::SipHasher13;

/// A 128-bit hash that is the same on every machine and in every release: build records hold it.
pub(crate) fn fingerprint(bytes: &[u8]) -> u128 {
    SipHasher13::new().hash(bytes).as_u128()
}

const BLOCK: usize = 4096;

/// A hash for the cache, which may change from one release to the next.
///
/// A build hashes hundreds of megabytes, and Cargo compiles build scripts without optimisation, where
/// SipHash is slow. So each block is first reduced to 16 bytes by NH, the inner hash of UMAC, which is
/// one multiplication for 16 bytes. Two different blocks collide with a chance of at most 2^-64.
pub(crate) fn digest(bytes: &[u8]) -> u128 {
    let (blocks, tail) = bytes.as_chunks::<BLOCK>();
    let (words, rest) = tail.as_chunks::<16>();
    let mut reduced = Vec::with_capacity(blocks.len() * 16 + 40);
    for block in blocks {
        reduced.extend_from_slice(&nh(block.as_chunks().0).to_le_bytes());
    }
    reduced.extend_from_slice(&nh(words).to_le_bytes());
    reduced.extend_from_slice(rest);
    reduced.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
    fingerprint(&reduced)
}

/// Written with slice patterns, since an unoptimised iterator costs several calls an item.
fn nh(mut words: &[[u8; 16]]) -> u128 {
    static KEYS: LazyLock<Vec<u128>> =
        LazyLock::new(|| (0..BLOCK as u64 / 16).map(|n| fingerprint(&n.to_le_bytes())).collect());
    let (mut keys, mut sum) = (KEYS.as_slice(), 0u128);
    while let ([word, more_words @ ..], [key, more_keys @ ..]) = (words, keys) {
        let word = u128::from_ne_bytes(*word);
        let low = (word as u64).wrapping_add(*key as u64);
        let high = ((word >> 64) as u64).wrapping_add((*key >> 64) as u64);
        sum = sum.wrapping_add((low as u128).wrapping_mul(high as u128));
        (words, keys) = (more_words, more_keys);
    }
    sum
}

/// A list of values to be hashed together. Each value's length is hashed too, so `ab, c` differs
/// from `a, bc`.
#[derive(Clone, Debug)]
pub(crate) struct Key(Vec<u8>);

impl Key {
    /// `purpose` keeps keys for different things apart.
    pub fn new(purpose: &str) -> Self {
        let mut key = Key(Vec::new());
        key.text(purpose);
        key
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    pub fn number(&mut self, number: u128) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn finish(&self) -> u128 {
        digest(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn fingerprints_never_change() {
        assert_eq!(fingerprint(b"fatbin"), 0x363aed8800862c952ce2d0a14cffdf9a);
    }

    #[test]
    fn every_byte_the_length_and_the_order_count_in_a_digest() {
        let zeros = vec![0; BLOCK * 2 + 37];
        let mut seen: BTreeSet<u128> = (0..=zeros.len()).map(|len| digest(&zeros[..len])).collect();
        for at in 0..zeros.len() {
            let mut changed = zeros.clone();
            changed[at] = 0x80;
            seen.insert(digest(&changed));
        }
        assert_eq!(seen.len(), zeros.len() * 2 + 1);
    }

    #[test]
    fn where_a_value_ends_is_part_of_a_key() {
        let key = |first, second| Key::new("test").text(first).text(second).finish();
        assert_ne!(key("ab", "c"), key("a", "bc"));
    }
}
