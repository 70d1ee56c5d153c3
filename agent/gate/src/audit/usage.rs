//! Who called what, for the servers' profiles.

use mcpfence_core::profile::{Profile, Usage};

use super::query::Query;
use super::stats::{By, Row, Tally};

/// Of one server.
const MAX_ROWS: usize = 1000;

pub(crate) fn tally() -> Tally {
    Tally::new(&[By::Server, By::User, By::Tool])
}

pub(crate) fn calls(server: Option<String>, user: Option<String>) -> Query {
    Query {
        kind: Some("call".into()),
        server,
        user,
        ..Query::default()
    }
}

pub(crate) fn add_to(profiles: &mut [Profile], tally: Tally) {
    let rows: Vec<Row> = tally.rows().collect();
    for profile in profiles {
        let name = profile.name.as_ref().map(|name| name.as_str());
        let own = rows.iter().filter(|row| field(row, By::Server) == name);
        profile.usage = own.take(MAX_ROWS).map(usage).collect();
    }
}

fn usage(row: &Row) -> Usage {
    Usage {
        user: field(row, By::User).map(Into::into),
        tool: field(row, By::Tool).map(Into::into),
        calls: row.counts.calls,
        stopped: row.counts.deny + row.counts.pending,
    }
}

fn field(row: &Row, by: By) -> Option<&str> {
    row.group.get(by.as_str())?.as_str()
}
