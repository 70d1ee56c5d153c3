//! Checks that the trail is what the daemon wrote, and names each place where it is not.

mod chain;
mod report;
mod snapshot;

use std::io;
use std::path::Path;

use mcpfence_core::record::line::Link;
use mcpfence_core::record::{Head, KeptFile};
use sha2::{Digest, Sha256};

pub use report::{Finding, Place, Problem, Report};

use self::chain::ChainCheck;
use self::snapshot::{FileSnapshot, snapshot};
use super::files::{self, FileKind};
use super::lines::ForwardLines;
use super::scan::ScanError;

/// `heads` were logged earlier, and kept where whoever can write to `dir` cannot reach them.
pub fn verify(dir: &Path, heads: &[Head]) -> Result<Report, ScanError> {
    verify_up_to(dir, heads, files::read_synced_head(dir))
}

/// `end` is a record that the writer is known to have reached.
pub(super) fn verify_up_to(
    dir: &Path,
    heads: &[Head],
    end: Option<Head>,
) -> Result<Report, ScanError> {
    ScanError::require_trail(dir)?;
    check(dir, heads, end).map_err(ScanError::io(dir))
}

fn check(dir: &Path, heads: &[Head], end: Option<Head>) -> io::Result<Report> {
    let (segments, kept): (Vec<_>, Vec<_>) = snapshot(dir)?
        .into_iter()
        .partition(|opened| opened.entry.kind == FileKind::Segment);

    let mut chain = ChainCheck::new(heads, end);
    let count = segments.len();
    for (index, segment) in segments.into_iter().enumerate() {
        chain.read(segment, index + 1 == count)?;
    }
    let (mut report, [former, listed]) = chain.finish();

    for file in &listed {
        // A file that a `prune` record lists may still have its draft's name.
        let found = kept.iter().find(|opened| {
            let name = opened.entry.name.as_str();
            name.strip_suffix(files::DRAFT_SUFFIX).unwrap_or(name) == file.file
        });
        match found {
            Some(opened) => check_kept(opened, file, &mut report)?,
            None => {
                let detail = format!("the file held {} older records", file.records);
                report.find(
                    Problem::MissingFile,
                    &Place::whole_file(&file.file),
                    None,
                    detail,
                );
            }
        }
    }
    // The files that the last step replaced are still there if it was cut short.
    for FileSnapshot { entry, .. } in kept
        .iter()
        .filter(|opened| opened.entry.kind == FileKind::Kept)
    {
        if !listed.iter().chain(&former).any(|f| f.file == entry.name) {
            let detail = "no prune record lists this file".to_owned();
            report.find(
                Problem::Inserted,
                &Place::whole_file(&entry.name),
                None,
                detail,
            );
        }
    }
    report.ok = report.findings.is_empty();
    Ok(report)
}

fn check_kept(opened: &FileSnapshot, listed: &KeptFile, report: &mut Report) -> io::Result<()> {
    let mut place = Place::whole_file(&opened.entry.name);
    let mut hasher = Sha256::new();
    let mut records = 0;
    let mut lines = ForwardLines::new(opened.file.try_clone()?);
    while let Some(line) = lines.next_line()? {
        records += 1;
        hasher.update(line);
        hasher.update(b"\n");
        if !Link::of(line).is_some_and(|link| link.intact) {
            place.line = Some(records);
            report.find(Problem::Edited, &place, None, chain::EDITED.to_owned());
        }
    }
    hasher.update(lines.unfinished());
    report.files += 1;
    report.kept_records += records;
    let all_intact = place.line.is_none();
    if all_intact && hex::encode(hasher.finalize()) != listed.sha256 {
        let problem = match records.cmp(&listed.records) {
            std::cmp::Ordering::Less => Problem::Removed,
            std::cmp::Ordering::Equal => Problem::Edited,
            std::cmp::Ordering::Greater => Problem::Inserted,
        };
        let detail = format!(
            "the file does not have the hash that was recorded; it had {} lines and has {records}",
            listed.records
        );
        report.find(problem, &place, None, detail);
    }
    Ok(())
}
