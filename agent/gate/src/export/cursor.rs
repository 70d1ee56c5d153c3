//! The file that says up to which record the trail has been exported.

use std::path::Path;
use std::{fs, io};

use mcpfence_core::record::Head;
use serde::{Deserialize, Serialize};

use super::otlp::Entry;
use crate::audit::{Progress, Query, Scan};

const FILE: &str = "export.cursor";
const DRAFT: &str = "export.cursor.new";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Cursor {
    version: u32,
    sent: Head,
}

/// Zero when in doubt, since a repeat does less harm than a gap.
pub(super) fn read(dir: &Path) -> u64 {
    let Ok(text) = fs::read(dir.join(FILE)) else {
        return 0;
    };
    match serde_json::from_slice(&text) {
        Ok(Cursor {
            version: VERSION,
            sent,
        }) if is_of_this_trail(dir, sent) => sent.seq,
        _ => {
            tracing::warn!("{FILE} does not fit the trail, which is exported from its start");
            0
        }
    }
}

pub(super) fn write(dir: &Path, sent: Head) -> io::Result<()> {
    let cursor = Cursor {
        version: VERSION,
        sent,
    };
    fs::write(dir.join(DRAFT), serde_json::to_vec(&cursor)?)?;
    fs::rename(dir.join(DRAFT), dir.join(FILE))
}

/// A power cut can take records that were sent, whose numbers then go to others.
fn is_of_this_trail(dir: &Path, sent: Head) -> bool {
    let query = Query {
        after: Some(sent.seq.saturating_sub(1)),
        ..Query::default()
    };
    let Ok(mut scan) = Scan::new(dir, &query, None) else {
        return false;
    };
    let mut lines = Vec::new();
    while lines.is_empty()
        && scan
            .step_into(&mut lines)
            .is_ok_and(|it| it == Progress::More)
    {}
    let first = lines
        .split(|byte| *byte == b'\n')
        .next()
        .and_then(Entry::of);
    // If it has been pruned, nothing is left to compare.
    first.is_some_and(|it| it.head() == sent || it.fields.seq > sent.seq)
}
