//! The encodings and line ends with which editors save a file.

use super::{Place, Problem};

const SAVE_AS_UTF8: &str = "save the file as UTF-8";

pub(super) fn to_text(bytes: &[u8]) -> Result<String, Problem> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(Problem::new("the file is in UTF-32").fix(SAVE_AS_UTF8));
        }
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let before = String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]);
            Place::after(&before)
                .problem("this is not UTF-8; it may be Latin-1 or Windows-1252")
                .fix(SAVE_AS_UTF8)
        })?,
    };
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let is_stray = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    match text
        .char_indices()
        .find(|(_, character)| is_stray(*character))
    {
        Some((offset, stray)) => Err(Place::after(&text[..offset])
            .problem(format!("control character U+{:04X}", u32::from(stray)))
            .fix("remove it, and save the file as plain UTF-8 text")),
        None => Ok(text),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd.is_empty())
        .ok_or_else(|| Problem::new("the file is in UTF-16, and damaged").fix(SAVE_AS_UTF8))
}
