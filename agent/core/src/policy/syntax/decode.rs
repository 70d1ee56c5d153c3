//! From a file's bytes to its text.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::{LineColumn, Mistake};

pub(super) fn to_text(bytes: &[u8]) -> Result<String, Mistake> {
    // A byte order mark overrides this. Version 0.1.0 loaded UTF-16 that has none.
    let assumed = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, is_malformed) = assumed.decode(bytes);
    let text = text.trim_start_matches('\u{feff}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let message = if encoding == UTF_8 {
            "this is not UTF-8; it may be Latin-1 or Windows-1252"
        } else {
            "the file is in UTF-16, and damaged"
        };
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let problem = LineColumn::after(&text[..at]).problem(message);
        return Err(problem.fix("save the file as UTF-8"));
    }
    if let Some((at, stray)) = text.char_indices().find(|(_, it)| is_stray(*it)) {
        let message = format!("control character U+{:04X}", u32::from(stray));
        let problem = LineColumn::after(&text[..at]).problem(message);
        return Err(problem.fix("remove it, or save the file as UTF-8 if it is in UTF-32"));
    }
    Ok(text)
}

fn is_stray(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}
