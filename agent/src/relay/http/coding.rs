//! Content encodings, which we undo only to look inside.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, TRANSFER_ENCODING};

use super::classify::tokens;

/// Deflate expands at most about a thousandfold, so a step of this size yields at most 8 MiB.
pub const STEP_BYTES: usize = 8 << 10;

pub enum Coding {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
    Unknown,
}

impl Coding {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut names = tokens(headers, CONTENT_ENCODING)
            .chain(
                tokens(headers, TRANSFER_ENCODING)
                    .filter(|name| !name.eq_ignore_ascii_case(b"chunked")),
            )
            .filter(|name| !name.eq_ignore_ascii_case(b"identity"));
        match (
            names.next().map(<[u8]>::to_ascii_lowercase).as_deref(),
            names.next(),
        ) {
            (None, _) => Self::Identity,
            (Some(b"gzip" | b"x-gzip"), None) => Self::Gzip(MultiGzDecoder::new(Vec::new()).into()),
            (Some(b"deflate"), None) => Self::Deflate(ZlibDecoder::new(Vec::new()).into()),
            _ => Self::Unknown,
        }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self, Self::Identity)
    }

    /// What the next piece of the body holds.
    pub fn decode<'a>(&mut self, piece: &'a [u8]) -> io::Result<std::borrow::Cow<'a, [u8]>> {
        let through =
            |decoder: &mut dyn Write| decoder.write_all(piece).and_then(|()| decoder.flush());
        let decoded = match self {
            Self::Identity => return Ok(piece.into()),
            Self::Gzip(decoder) => through(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => through(decoder).map(|()| decoder.get_mut()),
            Self::Unknown => Err(io::Error::other("a content encoding that we do not read")),
        };
        Ok(std::mem::take(decoded?).into())
    }
}
