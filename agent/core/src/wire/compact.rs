//! Saves a byte buffer at about its own size, for `#[serde(with = "compact")]`.
//!
//! A buffer is nearly always text, cut at worst inside a character, so it is written as a pair:
//! the longest prefix that is UTF-8, and the rest in hex.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let rest = bytes.get(text.len()..).unwrap_or_default();
    (text, hex::encode(rest)).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let (text, rest) = <(String, String)>::deserialize(deserializer)?;
    let mut bytes = text.into_bytes();
    bytes.extend(hex::decode(rest).map_err(D::Error::custom)?);
    Ok(bytes)
}
