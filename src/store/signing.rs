//! This file signs entries, and checks the signatures of those that come from elsewhere.
//!
//! An entry is signed when it is made, and never later: a machine must not vouch for what it only
//! passes on. The signature covers the key and the entry, which names its content by digests. It is
//! stored at the end of the entry's `kind`, because the stored form of an entry has no field for it.

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::entry::Entry;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::config::{Config, Ed25519Key};

const SEPARATOR: &str = " ed25519:";
const DOMAIN: &str = "nvcache entry 1";

/// Whose entries a machine takes from a remote cache or a bundle.
#[derive(Clone, PartialEq)]
pub enum Trust {
    Anyone,
    Only(Vec<Ed25519Key>),
}

impl Trust {
    /// A machine with a signing key never trusts everyone, because the entries that it signs may be
    /// built from the entries that it fetched.
    pub fn of(config: &Config) -> Self {
        let own_key = config.signing_key.as_ref().map(public_key);
        match (&config.trusted_keys, own_key) {
            (None, None) => Self::Anyone,
            (listed, own) => Self::Only(listed.iter().flatten().copied().chain(own).collect()),
        }
    }

    pub fn accepts(&self, key: Digest, entry: &Entry) -> bool {
        let Self::Only(public_keys) = self else {
            return true;
        };
        let Some((kind, signature)) = entry.kind.split_once(SEPARATOR) else {
            return false;
        };
        let signature = hex::decode(signature).unwrap_or_default();
        let unsigned = Entry {
            kind: kind.into(),
            ..entry.clone()
        };
        let message = message(key, &unsigned);
        let mut verifiers = public_keys
            .iter()
            .map(|it| UnparsedPublicKey::new(&ED25519, it));
        verifiers.any(|verifier| verifier.verify(&message, &signature).is_ok())
    }
}

pub fn signed(private_key: &Ed25519Key, key: Digest, entry: &Entry) -> Entry {
    let signature = key_pair(private_key).sign(&message(key, entry));
    Entry {
        kind: format!("{}{SEPARATOR}{}", entry.kind, hex::encode(signature)),
        ..entry.clone()
    }
}

#[cfg(feature = "cli")]
pub fn is_signed(entry: &Entry) -> bool {
    entry.kind.contains(SEPARATOR)
}

pub fn public_key(private_key: &Ed25519Key) -> Ed25519Key {
    let pair = key_pair(private_key);
    let bytes = pair.public_key().as_ref();
    bytes.try_into().expect("a public key has 32 bytes")
}

fn key_pair(private_key: &Ed25519Key) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(private_key).expect("any 32 bytes are a seed")
}

fn message(key: Digest, entry: &Entry) -> Vec<u8> {
    codec::encode(&(DOMAIN, key, entry))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::digest::Blob;

    fn entry() -> Entry {
        Entry {
            kind: "cicc".into(),
            parts: vec![("ptx".into(), Blob::of(b"x"))],
            ..Entry::default()
        }
    }

    #[test]
    fn a_signature_is_bound_to_its_signer_and_its_key() {
        let key = Digest::of(b"key");
        let ours = signed(&[1; 32], key, &entry());
        let trust = Trust::Only(vec![public_key(&[2; 32]), public_key(&[1; 32])]);
        assert!(trust.accepts(key, &ours));
        assert!(!trust.accepts(Digest::of(b"other"), &ours));
        assert!(!trust.accepts(key, &signed(&[3; 32], key, &entry())));
        assert!(!trust.accepts(key, &entry()) && Trust::Anyone.accepts(key, &entry()));
    }

    proptest! {
        #[test]
        fn no_changed_entry_is_accepted(at: prop::sample::Index, bit in 0..8_u8) {
            let key = Digest::of(b"key");
            let mut encoded = codec::encode(&signed(&[1; 32], key, &entry()));
            let at = at.index(encoded.len());
            encoded[at] ^= 1 << bit;
            if let Some(changed) = codec::decode::<Entry>(&encoded)
                && Trust::Only(vec![public_key(&[1; 32])]).accepts(key, &changed)
            {
                // Only the case of the signature's digits may have changed.
                prop_assert!(changed.kind.starts_with("cicc "));
                prop_assert_eq!(Entry { kind: "cicc".into(), ..changed }, entry());
            }
        }
    }
}
