//! Reads the fields that queries filter on, and nothing else of a line.
//!
//! They come first in every record. Reading stops at the first other key, so that nothing nested
//! in a call's arguments can pass for one of them.

use std::borrow::Cow;

use crate::json::string_len;

/// Whose share of the trail a record counts against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    #[default]
    Daemon,
    /// A caller whose uid is not known, such as one on another host.
    Stranger,
    User(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary<'a> {
    pub version: u64,
    pub seq: u64,
    /// As written by [`super::line::time_text`].
    pub time: &'a str,
    pub kind: &'a str,
    pub owner: Owner,
    pub user: Option<Cow<'a, str>>,
    pub server: Option<Cow<'a, str>>,
    pub session: Option<Cow<'a, str>>,
    pub tool: Option<Cow<'a, str>>,
    pub verdict: Option<Cow<'a, str>>,
    pub rule: Option<Cow<'a, str>>,
    pub would: Option<Cow<'a, str>>,
    pub client_program: Option<Cow<'a, str>>,
    pub client_name: Option<Cow<'a, str>>,
    /// In an outcome or an effect, the `seq` of its call.
    pub call: Option<u64>,
    line: &'a [u8],
}

impl<'a> Summary<'a> {
    /// `None` if the line does not start as a record does.
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let mut rest = FieldReader(line);
        let mut summary = Self {
            version: rest.after("{\"v\":")?.number()?,
            seq: rest.after(",\"seq\":")?.number()?,
            time: rest.after(",\"time\":")?.word()?,
            kind: rest.after(",\"kind\":")?.word()?,
            line,
            ..Self::default()
        };
        if rest.after(",\"uid\":").is_none() {
            return Some(summary);
        }
        summary.owner = match rest.after("null") {
            Some(_) => Owner::Stranger,
            None => Owner::User(rest.number()?.try_into().ok()?),
        };
        summary.user = rest.text(",\"user\":")?;
        summary.server = rest.text(",\"server\":")?;
        summary.session = rest.text(",\"session\":")?;
        summary.tool = rest.text(",\"tool\":")?;
        summary.verdict = rest.text(",\"verdict\":")?;
        summary.rule = rest.text(",\"rule\":")?;
        summary.would = rest.text(",\"would\":")?;
        summary.client_program = rest.text(",\"client_program\":")?;
        summary.client_name = rest.text(",\"client_name\":")?;
        summary.call = rest.after(",\"call\":").and_then(FieldReader::number);
        Some(summary)
    }

    /// It is read from the line's end, where it follows all that a call can bring.
    pub fn host(&self) -> Option<Cow<'a, str>> {
        const KEY: &str = ",\"host\":";
        let start = memchr::memmem::rfind(self.line, KEY.as_bytes())?;
        FieldReader(&self.line[start..]).text(KEY)?
    }
}

struct FieldReader<'a>(&'a [u8]);

impl<'a> FieldReader<'a> {
    #[inline]
    fn after(&mut self, expected: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(expected.as_bytes())?;
        Some(self)
    }

    fn number(&mut self) -> Option<u64> {
        let length = self.0.iter().position(|byte| !byte.is_ascii_digit())?;
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        digits.first()?;
        digits.iter().try_fold(0u64, |number, digit| {
            number.checked_mul(10)?.checked_add(u64::from(digit - b'0'))
        })
    }

    /// A string that needs no escapes.
    fn word(&mut self) -> Option<&'a str> {
        match self.string()? {
            Cow::Borrowed(word) => Some(word),
            Cow::Owned(_) => None,
        }
    }

    /// The outer `None` is a malformed line; the inner one a field that is absent or null.
    #[inline]
    fn text(&mut self, key: &str) -> Option<Option<Cow<'a, str>>> {
        if self.after(key).is_none() || self.after("null").is_some() {
            return Some(None);
        }
        self.string().map(Some)
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        let (quoted, rest) = self.0.split_at(string_len(self.0)?);
        self.0 = rest;
        let inner = &quoted[1..quoted.len() - 1];
        if inner.contains(&b'\\') {
            serde_json::from_slice(quoted).ok().map(Cow::Owned)
        } else {
            str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
    }
}
