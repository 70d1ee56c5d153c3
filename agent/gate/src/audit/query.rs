//! Which records a reader wants.

use jiff::Timestamp;
use mcpfence_core::record::line::time_text;
use mcpfence_core::record::{Event, Owner, Summary, Verdict};
use serde::{Deserialize, Serialize};

/// The parameters of `/v1/audit`. A record must fit all that are given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    /// A name or a uid.
    pub user: Option<String>,
    /// In these five, `*` stands for any text.
    pub server: Option<String>,
    /// The client's program, or what it calls itself.
    pub client: Option<String>,
    pub tool: Option<String>,
    pub rule: Option<String>,
    pub session: Option<String>,
    pub verdict: Option<Verdict>,
    /// What a file in observe mode would have done.
    pub would: Option<Verdict>,
    /// Kinds of record, separated by commas.
    pub kind: Option<String>,
    /// The cursor: only records with a greater `seq`.
    pub after: Option<u64>,
    /// Start this many matches before the end.
    pub last: Option<u64>,
    pub follow: bool,
    /// Add the `outcome` record of each call that fits.
    pub outcomes: bool,
    /// The same for its `effect` record.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub effects: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("there is no kind of record `{0}`; the kinds are {kinds}", kinds = Event::KINDS.join(", "))]
    Kind(String),
    #[error("`since` must be before `until`")]
    EmptyRange,
}

pub(super) struct RecordFilter {
    query: Query,
    /// The one user whose records the reader may see.
    only_uid: Option<u32>,
    uid: Option<u32>,
    kinds: Vec<&'static str>,
    since: Option<String>,
    until: Option<String>,
}

impl RecordFilter {
    pub fn new(query: &Query, only_uid: Option<u32>) -> Result<Self, QueryError> {
        if matches!((query.since, query.until), (Some(since), Some(until)) if since >= until) {
            return Err(QueryError::EmptyRange);
        }
        let mut kinds = Vec::new();
        for kind in query.kind.iter().flat_map(|kinds| kinds.split(',')) {
            let known = Event::KINDS.into_iter().find(|known| *known == kind);
            kinds.push(known.ok_or_else(|| QueryError::Kind(kind.to_owned()))?);
        }
        Ok(Self {
            only_uid,
            uid: query.user.as_deref().and_then(|user| user.parse().ok()),
            kinds,
            since: query.since.map(time_text),
            until: query.until.map(time_text),
            query: query.clone(),
        })
    }

    pub fn is_too_early(&self, record: &Summary<'_>) -> bool {
        self.since
            .as_deref()
            .is_some_and(|since| record.time < since)
    }

    pub fn is_too_late(&self, record: &Summary<'_>) -> bool {
        self.until
            .as_deref()
            .is_some_and(|until| record.time >= until)
    }

    pub fn accepts(&self, record: &Summary<'_>) -> bool {
        let query = &self.query;
        self.only_uid
            .is_none_or(|uid| record.owner == Owner::User(uid))
            && (self.kinds.is_empty() || self.kinds.contains(&record.kind))
            && self.fits_user(record)
            && is_verdict(query.verdict, record.verdict.as_deref())
            && is_verdict(query.would, record.would.as_deref())
            && fits(&query.server, record.server.as_deref())
            && self.fits_client(record)
            && fits(&query.tool, record.tool.as_deref())
            && fits(&query.rule, record.rule.as_deref())
            && fits(&query.session, record.session.as_deref())
            && !self.is_too_early(record)
            && !self.is_too_late(record)
    }

    fn fits_user(&self, record: &Summary<'_>) -> bool {
        self.query.user.is_none()
            || self.query.user.as_deref() == record.user.as_deref()
            || self.uid.map(Owner::User) == Some(record.owner)
    }

    /// By the client's program, or by what it calls itself, with or without its version.
    fn fits_client(&self, record: &Summary<'_>) -> bool {
        let name = record.client_name.as_deref();
        let unversioned = name.and_then(|name| Some(name.rsplit_once(' ')?.0));
        let names = [record.client_program.as_deref(), name, unversioned];
        names.into_iter().any(|name| fits(&self.query.client, name))
    }
}

fn is_verdict(wanted: Option<Verdict>, found: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| found == Some(wanted.as_str()))
}

fn fits(pattern: &Option<String>, found: Option<&str>) -> bool {
    match pattern {
        Some(pattern) => found.is_some_and(|text| wildcard(pattern, text)),
        None => true,
    }
}

/// Only `*` is special, since a resource's URI is full of what else a glob would read.
fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|t| t.strip_suffix(end));
    let mut parts = middle.split('*').filter(|part| !part.is_empty());
    between
        .and_then(|text| parts.try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        for pattern in ["npm:@a/b?", "*", "npm:*", "*b?", "n*@*/*?", "npm:@a/b?*"] {
            assert!(wildcard(pattern, "npm:@a/b?"), "{pattern}");
        }
        for pattern in ["", "npm", "npm:@a/bc", "*/*@*", "npm:@a*a/b?"] {
            assert!(!wildcard(pattern, "npm:@a/b?"), "{pattern}");
        }
    }
}
