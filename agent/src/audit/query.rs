//! Which records a reader wants.

use std::borrow::Cow;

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
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("there is no kind of record `{0}`; the kinds are {kinds}", kinds = Event::KINDS.join(", "))]
    Kind(String),
    #[error("`since` must be before `until`")]
    EmptyRange,
}

pub(super) struct Filter {
    query: Query,
    /// The one user whose records the reader may see.
    only_uid: Option<u32>,
    uid: Option<u32>,
    kinds: Vec<&'static str>,
    since: Option<String>,
    until: Option<String>,
}

impl Filter {
    pub fn new(query: &Query, only_uid: Option<u32>) -> Result<Self, QueryError> {
        if matches!((query.since, query.until), (Some(since), Some(until)) if since >= until) {
            return Err(QueryError::EmptyRange);
        }
        let known = |kind: &str| {
            let found = Event::KINDS.into_iter().find(|known| *known == kind);
            found.ok_or_else(|| QueryError::Kind(kind.to_owned()))
        };
        let kinds = query.kind.iter().flat_map(|kinds| kinds.split(','));
        Ok(Self {
            only_uid,
            uid: query.user.as_deref().and_then(|user| user.parse().ok()),
            kinds: kinds.map(known).collect::<Result<_, _>>()?,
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
        let is_owner = |uid| record.owner == Owner::User(uid);
        let is_user = |user| record.user.as_deref() == Some(user) || self.uid.is_some_and(is_owner);
        let is = |wanted: Option<Verdict>, found: &Option<Cow<'_, str>>| {
            wanted.is_none_or(|wanted| found.as_deref() == Some(wanted.as_str()))
        };
        let fits = |pattern: &Option<String>, found: &Option<Cow<'_, str>>| match pattern {
            Some(pattern) => found.as_ref().is_some_and(|text| wildcard(pattern, text)),
            None => true,
        };
        let said = record.client_name.as_deref();
        let unversioned = said.and_then(|said| Some(said.rsplit_once(' ')?.0.into()));
        self.only_uid.is_none_or(is_owner)
            && (self.kinds.is_empty() || self.kinds.contains(&record.kind))
            && query.user.as_deref().is_none_or(is_user)
            && is(query.verdict, &record.verdict)
            && is(query.would, &record.would)
            && fits(&query.server, &record.server)
            && (fits(&query.client, &record.client_program)
                || fits(&query.client, &record.client_name)
                || fits(&query.client, &unversioned))
            && fits(&query.tool, &record.tool)
            && fits(&query.rule, &record.rule)
            && fits(&query.session, &record.session)
            && !self.is_too_early(record)
            && !self.is_too_late(record)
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
