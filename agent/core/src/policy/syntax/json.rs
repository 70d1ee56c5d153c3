//! JSON as people edit it: comments and trailing commas are fine.

use super::tree::{LineColumn, MAX_DEPTH, Mistake, Node, NodeValue};
use crate::json::Json;

pub(super) fn read(text: &str) -> Result<Node, Mistake> {
    let mut reader = JsonReader {
        rest: text,
        at: LineColumn::new(1, 1),
    };
    let root = reader.value(0)?;
    match reader.peek()? {
        None => Ok(root),
        Some(_) => Err(reader.expected("the end of the file")),
    }
}

struct JsonReader<'a> {
    rest: &'a str,
    at: LineColumn,
}

impl<'a> JsonReader<'a> {
    fn value(&mut self, depth: usize) -> Result<Node, Mistake> {
        let first = self.peek()?;
        let at = self.at;
        let value = match first {
            Some('{' | '[') if depth == MAX_DEPTH => return Err(at.too_deep()),
            Some('{') => NodeValue::map(self.sequence('}', |reader| reader.member(depth + 1))?)?,
            Some('[') => NodeValue::List(self.sequence(']', |reader| reader.value(depth + 1))?),
            Some('"') => NodeValue::Text(self.string()?),
            _ => self.word()?,
        };
        Ok(Node { at, value })
    }

    fn member(&mut self, depth: usize) -> Result<(Node, Node), Mistake> {
        if self.peek()? != Some('"') {
            return Err(self.expected("a key in straight double quotes"));
        }
        let key = self.value(depth)?;
        if !self.eat(':')? {
            return Err(self.expected("`:`"));
        }
        Ok((key, self.value(depth)?))
    }

    fn sequence<T>(
        &mut self,
        closer: char,
        mut item: impl FnMut(&mut Self) -> Result<T, Mistake>,
    ) -> Result<Vec<T>, Mistake> {
        self.take(1);
        let mut items = Vec::new();
        while !self.eat(closer)? {
            items.push(item(self)?);
            if !self.eat(',')? && self.peek()? != Some(closer) {
                return Err(self.expected(&format!("`,` or `{closer}`")));
            }
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<String, Mistake> {
        let at = self.at;
        let mut escaped = true;
        let end = self.rest.bytes().position(|byte| {
            let ends = byte == b'\n' || (byte == b'"' && !escaped);
            escaped = byte == b'\\' && !escaped;
            ends
        });
        let quoted = self.take(end.map_or(self.rest.len(), |end| end + 1));
        let text = Json::parse(quoted.as_bytes()).ok().and_then(Json::as_str);
        text.map(Into::into).ok_or_else(|| {
            at.problem("this string is not closed on its line, or has a tab or a bad escape")
                .fix("in JSON, write a backslash as \\\\")
        })
    }

    fn word(&mut self) -> Result<NodeValue, Mistake> {
        let end = self
            .rest
            .find(|it: char| !it.is_ascii_alphanumeric() && !"+-.".contains(it));
        let length = end.unwrap_or(self.rest.len());
        let value =
            NodeValue::of_word(&self.rest[..length]).ok_or_else(|| self.expected("a value"))?;
        self.take(length);
        Ok(value)
    }

    fn eat(&mut self, wanted: char) -> Result<bool, Mistake> {
        let found = self.peek()? == Some(wanted);
        self.take(usize::from(found));
        Ok(found)
    }

    /// The next character that is neither a blank nor in a comment.
    fn peek(&mut self) -> Result<Option<char>, Mistake> {
        loop {
            let skipped = match self.rest.as_bytes() {
                [b' ' | b'\t' | b'\n', ..] => 1,
                [b'/', b'/', ..] | [b'#', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => match self.rest[2..].find("*/") {
                    Some(end) => end + 4,
                    None => return Err(self.at.problem("this comment is never closed")),
                },
                _ => return Ok(self.rest.chars().next()),
            };
            self.take(skipped);
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        for character in taken.chars() {
            self.at.column += 1;
            if character == '\n' {
                self.at.line += 1;
                self.at.column = 1;
            }
        }
        self.rest = rest;
        taken
    }

    fn expected(&self, what: &str) -> Mistake {
        let found = match self.rest.chars().next() {
            None => "the end of the file".into(),
            Some(next) if next.is_ascii() => format!("`{next}`"),
            Some(next) => format!("`{next}` (U+{:04X})", u32::from(next)),
        };
        self.at
            .problem(format!("invalid JSON: expected {what}, found {found}"))
    }
}
