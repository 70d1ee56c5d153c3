//! The flags that select records.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use mcpfence_core::record::Verdict;

use crate::audit::Query;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Filters {
    /// From this time: 15m, 2d, today, 2026-01-31, "2026-01-31 09:00" (local) or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// The caller's name or uid
    #[arg(long)]
    user: Option<String>,
    /// The server's name; here and in the next four, * stands for any text
    #[arg(long)]
    server: Option<String>,
    /// The client that made the call: its program, or what it calls itself
    #[arg(long)]
    client: Option<String>,
    /// The tool's or prompt's name, or the resource's URI
    #[arg(long)]
    tool: Option<String>,
    /// The rule that decided
    #[arg(long)]
    rule: Option<String>,
    /// The session's id
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// What the policy did
    #[arg(long, value_parser = verdict())]
    verdict: Option<Verdict>,
    /// What a file in observe mode would have done
    #[arg(long, value_name = "VERDICT", value_parser = verdict())]
    would: Option<Verdict>,
}

impl Filters {
    pub fn query(&self) -> Query {
        let filters = self.clone();
        Query {
            since: filters.since,
            until: filters.until,
            user: filters.user,
            server: filters.server,
            client: filters.client,
            tool: filters.tool,
            rule: filters.rule,
            session: filters.session,
            verdict: filters.verdict,
            would: filters.would,
            ..Query::default()
        }
    }
}

fn verdict() -> impl TypedValueParser<Value = Verdict> {
    PossibleValuesParser::new(Verdict::ALL.map(Verdict::as_str))
        .try_map(|name| serde_json::from_value::<Verdict>(name.into()))
}

pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    time_at(text.trim(), Timestamp::now(), &TimeZone::system())
        .ok_or("give a span such as 15m or 2d, a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z")
}

fn time_at(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let today = zone.to_datetime(now).date();
    let local: DateTime = match text {
        "now" => return Some(now),
        "today" => today.into(),
        "yesterday" => today.yesterday().ok()?.into(),
        _ => {
            let span = text.strip_suffix(" ago").unwrap_or(text);
            if let Ok(span) = humantime::parse_duration(span) {
                return now.checked_sub(span).ok();
            }
            match text.parse() {
                Ok(exact) => return Some(exact),
                Err(_) => text.parse().ok()?,
            }
        }
    };
    zone.to_timestamp(local).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_spans_before_now_or_local_unless_they_name_a_zone() {
        let now = "2026-03-10T01:30:00Z".parse().unwrap();
        let zone = TimeZone::fixed(jiff::tz::offset(-5));
        let read = |text| time_at(text, now, &zone).map(|time| time.to_string());
        for (text, expected) in [
            ("90m", "2026-03-10T00:00:00Z"),
            ("2 days ago", "2026-03-08T01:30:00Z"),
            ("today", "2026-03-09T05:00:00Z"),
            ("2026-01-31", "2026-01-31T05:00:00Z"),
            ("2026-01-31 09:00", "2026-01-31T14:00:00Z"),
            ("2026-01-31T09:00:00+01:00", "2026-01-31T08:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
        for unclear in ["01/02/2026", "15", "", "99999999999y"] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
    }
}
