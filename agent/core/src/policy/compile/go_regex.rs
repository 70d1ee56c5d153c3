//! Rewrites a regex of Go's, as Intercept reads it, into one that means the same here.

/// In Go these classes hold only ASCII.
const CLASSES: [(char, &str); 3] = [('d', "0-9"), ('w', "0-9A-Za-z_"), ('s', r"\t\n\f\r\x20")];

/// What Go would refuse is left for our own parser to judge.
pub(super) fn translate(pattern: &str) -> String {
    let mut scanner = GoRegexScanner {
        rest: pattern,
        out: String::new(),
    };
    while !scanner.rest.is_empty() {
        scanner.item();
    }
    scanner.out
}

struct GoRegexScanner<'a> {
    rest: &'a str,
    out: String,
}

impl GoRegexScanner<'_> {
    fn item(&mut self) {
        if self.skip(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            regex_syntax::escape_into(quoted, &mut self.out);
            self.rest = rest;
        } else if self.skip(r"\b") {
            self.out.push_str(r"(?-u:\b)");
        } else if self.skip(r"\B") {
            self.out.push_str(r"(?-u:\B)");
        } else if self.rest.starts_with('[') {
            self.class();
        } else if let Some(length) = count_length(self.rest) {
            self.copy(length);
        } else if self.rest.starts_with(['{', '\\']) {
            if !self.named_class() {
                self.character();
            }
        } else if let Some(next) = self.next() {
            self.out.push(next);
        }
    }

    /// Go has no nested classes and no `&&`, `--` or `~~`, and a `-` that makes no range is literal.
    fn class(&mut self) {
        self.copy(if self.rest.starts_with("[^") { 2 } else { 1 });
        let mut is_first = true;
        while !self.rest.is_empty() {
            if !is_first && self.rest.starts_with(']') {
                return self.copy(1);
            }
            is_first = false;
            if let Some(length) = posix_length(self.rest) {
                self.copy(length);
            } else if !self.named_class() {
                self.character();
                if self.rest.starts_with('-') && !self.rest.starts_with("-]") {
                    self.copy(1);
                    self.character();
                }
            }
        }
    }

    /// Takes `\d`, `\pL` or the like, if one comes next.
    fn named_class(&mut self) -> bool {
        for (letter, members) in CLASSES {
            for (letter, negation) in [(letter, ""), (letter.to_ascii_uppercase(), "^")] {
                if self.skip(&format!("\\{letter}")) {
                    self.out.extend(["[", negation, members, "]"]);
                    return true;
                }
            }
        }
        for (negated, plain) in [(r"\p{^", r"\P{"), (r"\P{^", r"\p{")] {
            if self.skip(negated) {
                self.out.push_str(plain);
                self.copy_through('}');
                return true;
            }
        }
        let is_unicode = self.rest.starts_with(r"\p") || self.rest.starts_with(r"\P");
        if is_unicode {
            self.copy_escape(1);
        }
        is_unicode
    }

    /// Takes one literal character, escaped or not.
    fn character(&mut self) {
        let Some(escaped) = self.rest.strip_prefix('\\') else {
            return self.literal();
        };
        let octal = escaped.bytes().take(3);
        let digits = octal.take_while(|it| matches!(it, b'0'..=b'7')).count();
        if digits > 1 || escaped.starts_with('0') {
            let code = u32::from_str_radix(&escaped[..digits], 8).unwrap_or_default();
            self.out.push_str(&format!("\\x{{{code:x}}}"));
            self.rest = &escaped[digits..];
        } else if escaped.starts_with('x') {
            self.copy_escape(2);
        } else if escaped.starts_with(|it: char| !it.is_ascii_alphanumeric()) {
            self.rest = escaped;
            self.literal();
        } else {
            self.copy(2);
        }
    }

    fn literal(&mut self) {
        if let Some(next) = self.next() {
            regex_syntax::escape_into(next.encode_utf8(&mut [0; 4]), &mut self.out);
        }
    }

    /// A backslash and a letter, then either braces or this many characters.
    fn copy_escape(&mut self, length: usize) {
        self.copy(2);
        if self.rest.starts_with('{') {
            self.copy_through('}');
        } else {
            self.copy(length);
        }
    }

    fn copy_through(&mut self, last: char) {
        while let Some(next) = self.next() {
            self.out.push(next);
            if next == last {
                break;
            }
        }
    }

    fn copy(&mut self, characters: usize) {
        for _ in 0..characters {
            if let Some(next) = self.next() {
                self.out.push(next);
            }
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn skip(&mut self, start: &str) -> bool {
        let rest = self.rest.strip_prefix(start);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

/// The length of a leading `{2}`, `{2,}` or `{2,5}`. Any other brace is literal in Go.
fn count_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('{')?;
    let end = inside.find(|it: char| !it.is_ascii_digit() && it != ',')?;
    let (least, most) = inside[..end]
        .split_once(',')
        .unwrap_or((&inside[..end], ""));
    let has_leading_zero = [least, most]
        .iter()
        .any(|number| number.len() > 1 && number.starts_with('0'));
    if !inside[end..].starts_with('}') || least.is_empty() || most.contains(',') || has_leading_zero
    {
        return None;
    }
    Some(end + 2)
}

/// The length of a leading `[:alpha:]` or the like.
fn posix_length(text: &str) -> Option<usize> {
    let name = text.strip_prefix("[:")?;
    let after = name.trim_start_matches(|it: char| it.is_ascii_lowercase() || it == '^');
    Some(text.len() - after.strip_prefix(":]")?.len())
}
