//! Telling contents apart.

use siphasher::sip128::SipHasher13;

/// A 128-bit hash that is the same on every machine and in every release: build records hold it.
/// It guards against accidents, not against an attacker.
pub(crate) fn fingerprint(bytes: &[u8]) -> u128 {
    SipHasher13::new().hash(bytes).as_u128()
}

#[cfg(test)]
mod tests {
    #[test]
    fn fingerprints_never_change() {
        assert_eq!(super::fingerprint(b"fatbin"), 0x363aed8800862c952ce2d0a14cffdf9a);
    }
}
