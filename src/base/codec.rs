//! This file encodes values as bytes, for the store, for keys and for messages to the server.
//!
//! No other module names bincode. The encoding holds no field names, so a type that is stored or
//! hashed must keep the order and the types of its fields, and the order of its variants.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Decoding never allocates more bytes than this, whatever lengths the input claims.
pub const LIMIT: usize = 64 << 20;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("plain data always encodes")
}

/// Returns `None` unless the bytes are exactly one value, with nothing left over.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (value, rest) = decode_first(bytes)?;
    rest.is_empty().then_some(value)
}

/// Returns the value that the bytes start with, and the bytes that follow it.
pub fn decode_first<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let (value, bytes_read) = bincode::serde::decode_from_slice(bytes, config).ok()?;
    Some((value, &bytes[bytes_read..]))
}
