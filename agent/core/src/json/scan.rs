//! Finds where a value ends, in text that is known to be valid.

pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// `None` at the end of the enclosing array or object.
pub(super) fn value_len(text: &[u8]) -> Option<usize> {
    match text.first()? {
        b']' | b'}' => None,
        b'"' => string_end(text, 0),
        b'[' | b'{' => container_len(text),
        _ => text
            .iter()
            .position(|&byte| is_blank(byte) || matches!(byte, b',' | b']' | b'}')),
    }
}

/// The length, with its quotes, of the string that `text` starts with. Any bytes may be given.
pub(crate) fn string_len(text: &[u8]) -> Option<usize> {
    text.strip_prefix(b"\"")?;
    string_end(text, 0)
}

/// The offset just past the string that opens at `start`.
pub(super) fn string_end(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += super::string::plain_run(text.get(at..)?);
        match text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

fn container_len(text: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut at = 0;
    loop {
        match text.get(at)? {
            b'"' => {
                at = string_end(text, at)?;
                continue;
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return Some(at + 1),
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}
