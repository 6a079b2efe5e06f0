//! The binary encoding of records and messages. No other module names bincode.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Decoding never allocates more than this, whatever lengths the input claims.
pub const LIMIT: usize = 64 << 20;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("plain data always encodes")
}

/// `None` unless the bytes are exactly one value.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let (value, used) = bincode::serde::decode_from_slice(bytes, config).ok()?;
    (used == bytes.len()).then_some(value)
}
