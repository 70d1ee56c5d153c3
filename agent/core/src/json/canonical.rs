//! One spelling for each value, so that values can be compared and hashed.

use super::scan::{is_blank, value_len};
use super::string::{self, Piece};
use super::{Json, MAX_DEPTH};

impl Json<'_> {
    /// Appends a form that ignores blanks, key order and the choice of escapes. Numbers keep
    /// their digits.
    pub fn canonical(self, out: &mut Vec<u8>) {
        write_next(&mut self.raw(), MAX_DEPTH, out);
    }
}

/// Writes the value at the start of `text` and moves past it, so that each byte is read once.
/// What lies deeper than `depth` is copied as written, which keeps the stack bounded.
fn write_next(text: &mut &str, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    match text.as_bytes().first()? {
        b'[' if depth > 0 => {
            *text = text.get(1..)?;
            out.push(b'[');
            let start = out.len();
            while has_member(text) {
                if out.len() > start {
                    out.push(b',');
                }
                write_next(text, depth - 1, out)?;
            }
            out.push(b']');
        }
        b'{' if depth > 0 => {
            *text = text.get(1..)?;
            write_members(text, depth - 1, out)?;
        }
        b'"' => write_string(take(text)?, out),
        _ => out.extend_from_slice(take(text)?.raw().as_bytes()),
    }
    Some(())
}

fn write_members(text: &mut &str, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let mut written = Vec::new();
    let mut members = Vec::new();
    while has_member(text) {
        let key = take(text)?;
        let start = written.len();
        write_string(key, &mut written);
        written.push(b':');
        has_member(text);
        write_next(text, depth, &mut written)?;
        members.push((key.as_str(), start..written.len()));
    }
    members.sort_by(|(a, _), (b, _)| a.cmp(b));
    out.push(b'{');
    for (index, (_, place)) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend_from_slice(written.get(place)?);
    }
    out.push(b'}');
    Some(())
}

/// Moves to the container's next member, or else past its end.
fn has_member(text: &mut &str) -> bool {
    let filler = text
        .bytes()
        .take_while(|&it| is_blank(it) || matches!(it, b',' | b':'));
    let rest = text.get(filler.count()..).unwrap_or_default();
    let after_end = rest.strip_prefix([']', '}']);
    *text = after_end.unwrap_or(rest);
    after_end.is_none()
}

fn take<'a>(text: &mut &'a str) -> Option<Json<'a>> {
    let length = value_len(text.as_bytes()).unwrap_or(text.len());
    let value;
    (value, *text) = text.split_at_checked(length).filter(|_| length > 0)?;
    Some(Json(value))
}

fn write_string(value: Json<'_>, out: &mut Vec<u8>) {
    out.push(b'"');
    for piece in string::pieces(value.string_body().unwrap_or_default()) {
        match piece {
            Piece::Plain(plain) => string::escape(plain, out),
            Piece::Escaped(character) => string::escape(character.encode_utf8(&mut [0; 4]), out),
            Piece::LoneSurrogate(unit) => string::escape_unit(unit, out),
        }
    }
    out.push(b'"');
}
