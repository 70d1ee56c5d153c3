//! Undoes the JSON escapes that can hide a secret, at any depth of JSON inside strings.

use std::borrow::Cow;

use memchr::memmem;

/// The text with each escape undone that stands for a character of a secret.
pub(super) struct Unescaped<'a> {
    pub text: Cow<'a, [u8]>,
    /// The place after each of them, here and as written.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Unescaped<'a> {
    pub(super) fn of(written: &'a [u8]) -> Self {
        let slashes = memmem::find_iter(written, br"\/").map(|at| (at, 2, b'/'));
        let numbered = memmem::find_iter(written, br"\u00").filter_map(|at| {
            let mut byte = [0];
            hex::decode_to_slice(written.get(at + 4..at + 6)?, &mut byte).ok()?;
            let is_in_secrets = byte[0].is_ascii_alphanumeric() || b"+/=_.:@%- ".contains(&byte[0]);
            Some((at, 6, byte[0])).filter(|_| is_in_secrets)
        });
        let mut escapes: Vec<_> = slashes.chain(numbered).collect();
        escapes.sort_unstable();

        let mut text = Vec::new();
        let mut shifts = Vec::new();
        let mut copied = 0;
        for (at, length, byte) in escapes {
            let before = &written[copied..at];
            text.extend_from_slice(&before[..before.len() - trailing_backslashes(before)]);
            text.push(byte);
            copied = at + length;
            shifts.push((text.len(), copied));
        }
        if shifts.is_empty() {
            let text = Cow::Borrowed(written);
            return Self { text, shifts };
        }
        text.extend_from_slice(&written[copied..]);
        let text = Cow::Owned(text);
        Self { text, shifts }
    }

    /// Where a place in the text is as written.
    pub(super) fn written_at(&self, at: usize) -> usize {
        let passed = self.shifts.partition_point(|&(here, _)| here <= at);
        match self.shifts[..passed].last() {
            Some((here, written)) => written + (at - here),
            None => at,
        }
    }
}

pub(crate) fn trailing_backslashes(text: &[u8]) -> usize {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count()
}

/// Whether a token can begin after this: not inside a word.
pub(super) fn is_boundary(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b'r' | b't' | b'b' | b'f'] => true,
        [.., b'\\', b'u', a, b, c, d] if [a, b, c, d].iter().all(|it| it.is_ascii_hexdigit()) => {
            true
        }
        // The end of a terminal's colour, and of an escape in a URL
        [.., b'[' | b';' | b'0'..=b'9', b'm'] | [.., b'%', b'2' | b'3', _] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

/// A copy in which each byte of a quote or an escape is a line feed.
pub(super) fn blanked(text: &[u8]) -> Vec<u8> {
    let mut copy = text.to_vec();
    for at in memchr::memchr2_iter(b'"', b'\\', text) {
        let length = match text[at..] {
            [b'\\', b'u', ..] => 6,
            [b'\\', b'n' | b'r' | b't' | b'b' | b'f', ..] => 2,
            _ => 1,
        };
        copy[at..text.len().min(at + length)].fill(b'\n');
    }
    copy
}
