//! What pruning needs to know of a file.

use std::io;
use std::path::Path;

use mcpfence_core::record::Summary;

use crate::audit::files::TrailFile;
use crate::audit::lines::{BackwardLines, ForwardLines};
use crate::audit::shares::Holdings;

#[derive(Default)]
pub(crate) struct Survey {
    pub bytes: u64,
    pub holdings: Holdings,
}

impl Survey {
    pub fn of(dir: &Path, entry: &TrailFile) -> io::Result<Self> {
        let mut survey = Self::default();
        let Some(file) = entry.open(dir)? else {
            return Ok(survey);
        };
        let mut lines = ForwardLines::new(file);
        while let Some(line) = lines.next_line()? {
            let bytes = line.len() as u64 + 1;
            survey.bytes += bytes;
            if let Some(summary) = Summary::of(line).filter(worth_sparing) {
                *survey.holdings.entry(summary.owner).or_default() += bytes;
            }
        }
        Ok(survey)
    }
}

/// Each `prune` record takes the place of the one before.
pub(crate) fn worth_sparing(summary: &Summary<'_>) -> bool {
    summary.kind != "prune"
}

/// The times of the first and the last record, as text. Empty if there is none.
pub(crate) fn time_range(dir: &Path, entry: &TrailFile) -> io::Result<(String, String)> {
    let Some(file) = entry.open(dir)? else {
        return Ok(Default::default());
    };
    let first = ForwardLines::new(file.try_clone()?)
        .next_line()?
        .and_then(time_of);
    let last = BackwardLines::new(file)?.find(time_of)?;
    Ok((first.unwrap_or_default(), last.unwrap_or_default()))
}

fn time_of(line: &[u8]) -> Option<String> {
    Some(Summary::of(line)?.time.to_owned())
}
