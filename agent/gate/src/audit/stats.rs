//! Counts calls by user, server, tool, rule, time or host, in bounded memory.

use std::collections::HashMap;

use mcpfence_core::record::Summary;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// Calls in further groups are counted together, under [`OTHERS`].
const MAX_GROUPS: usize = 20_000;
const MAX_KEY_BYTES_IN_ALL: usize = 2 << 20;

pub const OTHERS: &str = "(others)";

/// Neither can occur in UTF-8.
const SEPARATOR: u8 = 0xff;
const ABSENT: u8 = 0xfe;

/// Times are in UTC.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum By {
    User,
    Server,
    Tool,
    Rule,
    Session,
    Minute,
    Hour,
    Day,
    Month,
    Host,
}

impl By {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// How much of a record's time names its group.
    fn time_prefix(self) -> Option<usize> {
        let example = match self {
            Self::Minute => "2026-01-31T23:59",
            Self::Hour => "2026-01-31T23",
            Self::Day => "2026-01-31",
            Self::Month => "2026-01",
            _ => return None,
        };
        Some(example.len())
    }

    pub fn is_time(self) -> bool {
        self.time_prefix().is_some()
    }

    fn of<'a>(self, record: &'a Summary<'_>) -> Option<&'a str> {
        match self {
            Self::User => record.user.as_deref(),
            Self::Server => record.server.as_deref(),
            Self::Tool => record.tool.as_deref(),
            Self::Rule => record.rule.as_deref(),
            Self::Session => record.session.as_deref(),
            _ => record.time.get(..self.time_prefix()?),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub calls: u64,
    pub allow: u64,
    pub deny: u64,
    pub pending: u64,
    /// Allowed calls that a file in observe mode would have stopped.
    pub would_stop: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The value of each field that was grouped by.
    #[serde(flatten)]
    pub group: serde_json::Map<String, serde_json::Value>,
    #[serde(flatten)]
    pub counts: Counts,
}

pub struct Tally {
    by: Vec<By>,
    groups: HashMap<Vec<u8>, Counts>,
    others: Counts,
    key: Vec<u8>,
    key_bytes: usize,
}

impl Tally {
    pub fn new(by: &[By]) -> Self {
        let mut fields = Vec::new();
        for field in by {
            if !fields.contains(field) {
                fields.push(*field);
            }
        }
        Self {
            by: fields,
            groups: HashMap::new(),
            others: Counts::default(),
            key: Vec::new(),
            key_bytes: 0,
        }
    }

    pub fn add(&mut self, record: &Summary<'_>) {
        if record.kind != "call" {
            return;
        }
        self.key.clear();
        let host = if self.by.contains(&By::Host) {
            record.host()
        } else {
            None
        };
        for field in &self.by {
            let value = if *field == By::Host {
                host.as_deref()
            } else {
                field.of(record)
            };
            let value = value.map_or(&[ABSENT][..], str::as_bytes);
            self.key.extend_from_slice(value);
            self.key.push(SEPARATOR);
        }
        let has_room = self.groups.len() < MAX_GROUPS && self.key_bytes < MAX_KEY_BYTES_IN_ALL;
        let counts = match self.groups.get_mut(&self.key) {
            Some(counts) => counts,
            None if has_room => {
                self.key_bytes += self.key.len();
                self.groups.entry(self.key.clone()).or_default()
            }
            None => &mut self.others,
        };
        counts.calls += 1;
        match record.verdict.as_deref() {
            Some("deny") => counts.deny += 1,
            Some("pending") => counts.pending += 1,
            _ => {
                counts.allow += 1;
                let would = record.would.as_deref();
                counts.would_stop += u64::from(would.is_some_and(|would| would != "allow"));
            }
        }
    }

    /// In order of time if that comes first, else the busiest first.
    pub fn rows(self) -> impl Iterator<Item = Row> + Send {
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if !self.by.first().is_some_and(|field| field.is_time()) {
            groups.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.calls));
        }
        if self.others.calls > 0 {
            let key = [OTHERS.as_bytes(), &[SEPARATOR]].concat();
            groups.push((key.repeat(self.by.len()), self.others));
        }
        groups.into_iter().map(move |(key, counts)| {
            let values = key.split(|byte| *byte == SEPARATOR);
            let mut group = serde_json::Map::new();
            for (field, value) in self.by.iter().zip(values) {
                group.insert(field.as_str().into(), str::from_utf8(value).ok().into());
            }
            Row { group, counts }
        })
    }
}
