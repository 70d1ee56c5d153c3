//! Escapes, and the ways in which servers compare keys.

use std::borrow::Cow;

/// A 1 in each of a word's eight bytes.
const ONES: u64 = u64::MAX / 0xff;

/// Sets the top bit of the first byte of `word` that is less than `limit`, and of none before it.
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word
}

/// The same for the first byte that equals `byte`.
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

/// The length of the prefix that has no quote, backslash or control character. It tests eight
/// bytes at a time.
pub(super) fn plain_run(bytes: &[u8]) -> usize {
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let plain = tail
        .iter()
        .take_while(|&&it| it >= b' ' && it != b'"' && it != b'\\');
    words.len() * 8 + plain.count()
}

pub(super) enum Piece<'a> {
    Plain(&'a str),
    Escaped(char),
    LoneSurrogate(u16),
}

/// Splits the text between a valid string's quotes at its escapes.
pub(super) fn pieces(mut body: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let (piece, length) = match body.as_bytes() {
            [] => return None,
            [b'\\', b'u', ..] => unicode_escape(body)?,
            [b'\\', letter, ..] => (Piece::Escaped(short_escape(*letter)), 2),
            bytes => {
                let length = memchr::memchr(b'\\', bytes).unwrap_or(bytes.len()).max(1);
                (Piece::Plain(body.get(..length)?), length)
            }
        };
        body = body.get(length..)?;
        Some(piece)
    })
}

fn short_escape(letter: u8) -> char {
    match letter {
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        other => char::from(other),
    }
}

/// The UTF-16 unit in the `\uXXXX` at this offset.
fn unit_at(text: &str, at: usize) -> Option<u16> {
    let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
    u16::from_str_radix(digits, 16).ok()
}

fn unicode_escape(text: &str) -> Option<(Piece<'_>, usize)> {
    let first = unit_at(text, 0)?;
    let units = std::iter::once(first).chain(std::iter::once_with(|| unit_at(text, 6)).flatten());
    Some(match char::decode_utf16(units).next()? {
        Ok(character) => (Piece::Escaped(character), 6 * character.len_utf16()),
        Err(_) => (Piece::LoneSurrogate(first), 6),
    })
}

pub(super) fn unescape(body: &str) -> Cow<'_, str> {
    if !body.contains('\\') {
        return Cow::Borrowed(body);
    }
    let mut text = String::with_capacity(body.len());
    for piece in pieces(body) {
        match piece {
            Piece::Plain(plain) => text.push_str(plain),
            Piece::Escaped(character) => text.push(character),
            Piece::LoneSurrogate(_) => text.push(char::REPLACEMENT_CHARACTER),
        }
    }
    Cow::Owned(text)
}

/// Appends `text` as a JSON string.
pub fn quote(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    escape(text, out);
    out.push(b'"');
}

pub(super) fn escape(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    loop {
        let (plain, special) = rest.split_at(plain_run(rest));
        out.extend_from_slice(plain);
        let Some((&byte, after)) = special.split_first() else {
            return;
        };
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            control => escape_unit(control.into(), out),
        }
        rest = after;
    }
}

pub(super) fn escape_unit(unit: u16, out: &mut Vec<u8>) {
    out.extend(format!("\\u{unit:04x}").bytes());
}

/// Whether two different names are one to some server.
///
/// Go folds the long s and the Kelvin sign to ASCII, Java the dotless and the dotted i, Python
/// the sharp s and ligatures; a server in C stops reading at a NUL.
pub fn is_case_variant(name: &str, other: &str) -> bool {
    if name == other {
        false
    } else if is_simple(name) && is_simple(other) {
        name.eq_ignore_ascii_case(other)
    } else {
        folded(name).eq(folded(other))
    }
}

fn is_simple(name: &str) -> bool {
    name.bytes().all(|byte| matches!(byte, 1..=0x7f))
}

pub(crate) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .take_while(|&character| character != '\0')
        .map(|character| if character == 'İ' { 'i' } else { character })
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
}
