//! A record's number and hash, and the hex in which a hash is written.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(super) const HEX_LEN: usize = 64;

/// A place in the chain, written `SEQ:HASH`. The default comes before the first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Head {
    pub seq: u64,
    pub hash: [u8; 32],
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, hex::encode(self.hash))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a head is a record's number, a colon and 64 hex digits")]
pub struct BadHead;

impl FromStr for Head {
    type Err = BadHead;

    fn from_str(text: &str) -> Result<Self, BadHead> {
        let (seq, hash) = text.split_once(':').ok_or(BadHead)?;
        Ok(Self {
            seq: seq.parse().map_err(|_| BadHead)?,
            hash: unhex(hash.as_bytes()).ok_or(BadHead)?,
        })
    }
}

impl TryFrom<String> for Head {
    type Error = BadHead;

    fn try_from(text: String) -> Result<Self, BadHead> {
        text.parse()
    }
}

impl From<Head> for String {
    fn from(head: Head) -> Self {
        head.to_string()
    }
}

pub(super) fn to_hex(hash: &[u8; 32]) -> [u8; HEX_LEN] {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut digits = [0; HEX_LEN];
    for (pair, byte) in digits.chunks_exact_mut(2).zip(hash) {
        pair[0] = DIGITS[usize::from(byte >> 4)];
        pair[1] = DIGITS[usize::from(byte & 15)];
    }
    digits
}

/// Lower case only, so that no change to a line goes unnoticed.
pub(super) fn unhex(digits: &[u8]) -> Option<[u8; 32]> {
    let mut hash = [0; 32];
    hex::decode_to_slice(digits, &mut hash).ok()?;
    if to_hex(&hash) == digits {
        Some(hash)
    } else {
        None
    }
}
