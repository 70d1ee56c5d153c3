//! Content encodings, which we undo only to look inside.

use std::borrow::Cow;
use std::io::{self, Write};

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use zstd::stream::raw::{DParameter, Decoder as ZstdDecoder, Operation};

use super::headers::tokens;

/// A step yields about this much. Brotli and zstd can expand a millionfold.
const OUTPUT_STEP_BYTES: usize = 64 << 10;
/// Deflate expands at most about a thousandfold, so this much overshoots a step by 256 KiB.
const DEFLATE_SLICE_BYTES: usize = 256;
/// Past `FREE_BYTES`, no body may expand further than deflate can.
const MAX_EXPANSION: usize = 1032;
const FREE_BYTES: usize = 64 << 20;
/// 8 MiB, the most that HTTP allows (RFC 9659).
const MAX_ZSTD_WINDOW_LOG: u32 = 23;
const MAX_BROTLI_WINDOW_BYTES: usize = 16 << 20;

type BrotliDecoder = BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>;

pub struct Coding {
    decoder: Decoder,
    /// How much more the body may yield for what has been read of it.
    allowance: usize,
}

enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
    Brotli(Box<BrotliDecoder>),
    Zstd(ZstdDecoder<'static>),
    Unreadable,
}

/// A bounded part of what a piece of the body holds.
#[derive(Default)]
pub struct DecodedStep<'a> {
    pub text: Cow<'a, [u8]>,
    /// `None` once the piece is used up. Otherwise the next step starts this far into it.
    pub resume_at: Option<usize>,
}

impl Coding {
    pub fn identity() -> Self {
        Self::of(&HeaderMap::new())
    }

    pub fn of(headers: &HeaderMap) -> Self {
        let mut names = tokens(headers, CONTENT_ENCODING)
            .chain(
                tokens(headers, TRANSFER_ENCODING)
                    .filter(|name| !name.eq_ignore_ascii_case(b"chunked")),
            )
            .filter(|name| !name.eq_ignore_ascii_case(b"identity"));
        let first = names.next().map(<[u8]>::to_ascii_lowercase);
        let decoder = match (first.as_deref(), names.next()) {
            (None, _) => Decoder::Identity,
            (Some(b"gzip" | b"x-gzip"), None) => {
                Decoder::Gzip(MultiGzDecoder::new(Vec::new()).into())
            }
            (Some(b"deflate"), None) => Decoder::Deflate(ZlibDecoder::new(Vec::new()).into()),
            (Some(b"br"), None) => Decoder::Brotli(brotli_decoder().into()),
            (Some(b"zstd"), None) => zstd_decoder().map_or(Decoder::Unreadable, Decoder::Zstd),
            _ => Decoder::Unreadable,
        };
        Self {
            decoder,
            allowance: FREE_BYTES,
        }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.decoder, Decoder::Identity)
    }

    pub fn is_readable(&self) -> bool {
        !matches!(self.decoder, Decoder::Unreadable)
    }

    /// How much of what it has decoded the decoder may keep. Deflate's 32 KiB do not count.
    pub fn window_bytes(&self) -> usize {
        match self.decoder {
            Decoder::Brotli(_) => MAX_BROTLI_WINDOW_BYTES,
            Decoder::Zstd(_) => 1 << MAX_ZSTD_WINDOW_LOG,
            _ => 0,
        }
    }

    /// Frees the window, if there is one. Every later step then fails.
    pub fn drop_window(&mut self) {
        if self.window_bytes() > 0 {
            self.decoder = Decoder::Unreadable;
        }
    }

    /// Decodes the start of the next piece of the body. After one error, every step fails.
    pub fn step<'a>(&mut self, piece: &'a [u8]) -> io::Result<DecodedStep<'a>> {
        let step = self.decoder.step(piece).and_then(|step| {
            let read = step.resume_at.unwrap_or(piece.len());
            let earned = self.allowance.saturating_add(read * MAX_EXPANSION);
            let left = earned.checked_sub(step.text.len());
            self.allowance = left.ok_or_else(|| io::Error::other("the body expands too far"))?;
            Ok(step)
        });
        if step.is_err() {
            self.decoder = Decoder::Unreadable;
        }
        step
    }

    /// Appends what `piece` holds to `text`, but stops once that has more than `enough` bytes.
    pub fn unpack(
        &mut self,
        mut piece: &[u8],
        text: &mut Vec<u8>,
        enough: usize,
    ) -> io::Result<()> {
        while text.len() <= enough {
            let step = self.step(piece)?;
            text.extend_from_slice(&step.text);
            match step.resume_at.and_then(|at| piece.get(at..)) {
                Some(rest) => piece = rest,
                None => break,
            }
        }
        Ok(())
    }
}

impl Decoder {
    fn step<'a>(&mut self, piece: &'a [u8]) -> io::Result<DecodedStep<'a>> {
        let (read, text) = match self {
            Self::Identity => {
                return Ok(DecodedStep {
                    text: piece.into(),
                    resume_at: None,
                });
            }
            Self::Gzip(decoder) => inflate(&mut **decoder, MultiGzDecoder::get_mut, piece)?,
            Self::Deflate(decoder) => inflate(&mut **decoder, ZlibDecoder::get_mut, piece)?,
            Self::Brotli(decoder) => brotli_step(decoder, piece)?,
            Self::Zstd(decoder) => {
                let mut text = vec![0; OUTPUT_STEP_BYTES];
                let status = decoder.run_on_buffers(piece, &mut text)?;
                text.truncate(status.bytes_written);
                (status.bytes_read, text)
            }
            Self::Unreadable => return Err(io::Error::other("an encoding that we cannot read")),
        };
        // A decoder that filled its output may hold more, though it has read everything.
        let is_used_up = read == piece.len() && text.len() != OUTPUT_STEP_BYTES;
        if !is_used_up && read == 0 && text.is_empty() {
            return Err(io::Error::other("bytes after the end of the encoded body"));
        }
        Ok(DecodedStep {
            text: text.into(),
            resume_at: if is_used_up { None } else { Some(read) },
        })
    }
}

/// Returns how much it read, and what that held. `output` finds what the decoder has written.
fn inflate<D: Write>(
    decoder: &mut D,
    output: fn(&mut D) -> &mut Vec<u8>,
    piece: &[u8],
) -> io::Result<(usize, Vec<u8>)> {
    let mut read = 0;
    for slice in piece.chunks(DEFLATE_SLICE_BYTES) {
        decoder.write_all(slice)?;
        read += slice.len();
        if output(decoder).len() > OUTPUT_STEP_BYTES {
            break;
        }
    }
    decoder.flush()?;
    Ok((read, std::mem::take(output(decoder))))
}

/// A strict decoder keeps to the standard's window of 16 MiB.
fn brotli_decoder() -> BrotliDecoder {
    BrotliState::new_strict(Default::default(), Default::default(), Default::default())
}

/// Returns how much it read, and what that held.
fn brotli_step(decoder: &mut BrotliDecoder, piece: &[u8]) -> io::Result<(usize, Vec<u8>)> {
    let mut text = vec![0; OUTPUT_STEP_BYTES];
    let mut read = 0;
    let mut written = 0;
    let result = BrotliDecompressStream(
        &mut piece.len(),
        &mut read,
        piece,
        &mut text.len(),
        &mut written,
        &mut text,
        &mut 0,
        decoder,
    );
    if matches!(result, BrotliResult::ResultFailure) {
        return Err(io::Error::other("the body is not valid Brotli"));
    }
    text.truncate(written);
    Ok((read, text))
}

fn zstd_decoder() -> io::Result<ZstdDecoder<'static>> {
    let mut decoder = ZstdDecoder::new()?;
    decoder.set_parameter(DParameter::WindowLogMax(MAX_ZSTD_WINDOW_LOG))?;
    Ok(decoder)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;

    use super::*;

    fn coding(name: &str) -> Coding {
        let header = (CONTENT_ENCODING, name.parse().unwrap());
        Coding::of(&HeaderMap::from_iter([header]))
    }

    #[test]
    fn frames_of_zstd_unpack_whole_however_they_are_split() {
        let text = b"0123456789abcdef".repeat(OUTPUT_STEP_BYTES / 4);
        let packed = zstd::encode_all(&text[..], 1).unwrap().repeat(2);
        for size in [1, 7, packed.len()] {
            let mut coding = coding("zstd");
            let mut unpacked = Vec::new();
            for piece in packed.chunks(size) {
                coding.unpack(piece, &mut unpacked, usize::MAX).unwrap();
            }
            assert!(unpacked == text.repeat(2), "in pieces of {size}");
        }
    }

    #[test]
    fn a_bomb_comes_in_small_steps_and_is_given_up() {
        let packed = zstd::encode_all(io::repeat(0).take(2 * FREE_BYTES as u64), 1).unwrap();
        let mut coding = coding("zstd");
        let mut rest = &packed[..];
        while let Ok(step) = coding.step(rest) {
            assert!(step.text.len() <= OUTPUT_STEP_BYTES);
            rest = &rest[step.resume_at.expect("it was unpacked whole")..];
        }
    }

    proptest! {
        #[test]
        fn any_bytes_unpack_within_bounds(pieces: Vec<Vec<u8>>, name in "br|zstd") {
            let mut coding = coding(&name);
            let mut text = Vec::new();
            for piece in pieces {
                let _ = coding.unpack(&piece, &mut text, 100);
            }
            prop_assert!(text.len() <= 100 + OUTPUT_STEP_BYTES);
        }
    }
}
