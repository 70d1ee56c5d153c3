//! The lines of a state log: JSON values, each followed by a line with its checksum.
//!
//! Version 0.1.0 wrote no checksums, and skips them when it reads.

use std::io;

use serde::Serialize;
use serde::de::IgnoredAny;

const CHECKSUM_MARK: char = '#';
const CHECKSUM_DIGITS: usize = 8;

pub(crate) enum StoredLine<'a> {
    Checked(&'a [u8]),
    /// Valid JSON with no checksum.
    Unchecked(&'a [u8]),
    /// Cut short by a crash or a full disk.
    Torn,
    Damaged,
}

pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    let result = serde_json::to_writer(&mut *out, value);
    let checksum = checksum(&out[start..]);
    out.push(b'\n');
    out.extend(checksum.as_bytes());
    out.push(b'\n');
    Ok(result?)
}

pub(crate) fn decode(bytes: &[u8]) -> impl Iterator<Item = StoredLine<'_>> {
    let lines = bytes.split(|&byte| byte == b'\n');
    let mut lines = lines.filter(|line| !line.is_empty()).peekable();
    std::iter::from_fn(move || {
        let line = lines.next()?;
        let written = lines.next_if(|next| next.starts_with(&[CHECKSUM_MARK as u8]));
        Some(match written {
            // The checksum itself may be torn.
            Some(written) if checksum(line).as_bytes().starts_with(written) => {
                StoredLine::Checked(line)
            }
            Some(_) => StoredLine::Damaged,
            None => match serde_json::from_slice::<IgnoredAny>(line) {
                Ok(_) => StoredLine::Unchecked(line),
                Err(_) if is_start_of_json(line) => StoredLine::Torn,
                Err(_) => StoredLine::Damaged,
            },
        })
    })
}

/// Parses into a value, since skipping one takes a number cut at its `.` for a syntax error.
fn is_start_of_json(line: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(line).is_err_and(|error| error.is_eof())
}

pub(crate) fn checksum(bytes: &[u8]) -> String {
    let digits = blake3::hash(bytes).to_hex();
    format!("{CHECKSUM_MARK}{}", &digits[..CHECKSUM_DIGITS])
}
