//! Checks that the trail is what the daemon wrote, and names each place where it is not.

mod chain;

use std::fs::File;
use std::io;
use std::path::Path;

use mcpfence_core::record::line::Link;
use mcpfence_core::record::{Head, KeptFile};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::chain::Chain;
use super::files::{self, Entry, Kind};
use super::lines::Forward;
use super::scan::ScanError;

/// Further findings are only counted.
const MAX_FINDINGS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Edited,
    Removed,
    Reordered,
    Inserted,
    MissingFile,
    CutOff,
    Rewritten,
    /// The given heads are all among the pruned records, so they vouch for nothing.
    HeadTooOld,
}

impl Problem {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Edited => "edited",
            Self::Removed => "removed",
            Self::Reordered => "reordered",
            Self::Inserted => "inserted",
            Self::MissingFile => "missing_file",
            Self::CutOff => "cut_off",
            Self::Rewritten => "rewritten",
            Self::HeadTooOld => "head_too_old",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    /// Counted from 1.
    pub line: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub problem: Problem,
    #[serde(flatten)]
    pub place: Place,
    pub seq: Option<u64>,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub ok: bool,
    pub files: u64,
    /// In the unbroken chain, which ends at `head`.
    pub records: u64,
    pub head: Head,
    /// Older records that pruning spared, and those that it removed.
    pub kept_records: u64,
    pub pruned_records: u64,
    pub findings: Vec<Finding>,
    pub unlisted_findings: u64,
    /// What an auditor should know, though nobody has tampered.
    pub notes: Vec<String>,
}

impl Report {
    fn find(&mut self, problem: Problem, place: &Place, seq: Option<u64>, detail: String) {
        if self.findings.len() == MAX_FINDINGS {
            self.unlisted_findings += 1;
            return;
        }
        let place = place.clone();
        self.findings.push(Finding {
            problem,
            place,
            seq,
            detail,
        });
    }
}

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
    check(dir, heads, end).map_err(|error| ScanError::Io(dir.to_owned(), error))
}

fn check(dir: &Path, heads: &[Head], end: Option<Head>) -> io::Result<Report> {
    let is_segment = |opened: &Opened| opened.entry.kind == Kind::Segment;
    let (segments, kept): (Vec<_>, Vec<_>) = snapshot(dir)?.into_iter().partition(is_segment);

    let mut chain = Chain::new(heads, end);
    let count = segments.len();
    for (index, segment) in segments.into_iter().enumerate() {
        chain.read(segment, index + 1 == count)?;
    }
    let (mut report, [former, listed]) = chain.finish();

    for file in &listed {
        let is_it = |opened: &&Opened| {
            let name = opened.entry.name.as_str();
            name.strip_suffix(files::DRAFT_SUFFIX).unwrap_or(name) == file.file
        };
        match kept.iter().find(is_it) {
            Some(opened) => check_kept(opened, file, &mut report)?,
            None => {
                let detail = format!("the file held {} older records", file.records);
                report.find(Problem::MissingFile, &whole(&file.file), None, detail);
            }
        }
    }
    // The files that the last step replaced are still there if it was cut short.
    for Opened { entry, .. } in kept.iter().filter(|opened| opened.entry.kind == Kind::Kept) {
        if !listed.iter().chain(&former).any(|f| f.file == entry.name) {
            let detail = "no prune record lists this file".to_owned();
            report.find(Problem::Inserted, &whole(&entry.name), None, detail);
        }
    }
    report.ok = report.findings.is_empty();
    Ok(report)
}

fn whole(file: &str) -> Place {
    let (file, line) = (file.to_owned(), None);
    Place { file, line }
}

struct Opened {
    entry: Entry,
    file: File,
    bytes: u64,
}

/// All files as they were at one moment, though a daemon may be writing and pruning.
fn snapshot(dir: &Path) -> io::Result<Vec<Opened>> {
    loop {
        let entries = files::list_with_drafts(dir)?;
        let mut opened = Vec::new();
        for entry in &entries {
            if let Some(file) = entry.open(dir)? {
                let (entry, bytes) = (entry.clone(), file.metadata()?.len());
                opened.push(Opened { entry, file, bytes });
            }
        }
        if files::list_with_drafts(dir)? == entries {
            return Ok(opened);
        }
    }
}

fn check_kept(opened: &Opened, listed: &KeptFile, report: &mut Report) -> io::Result<()> {
    let mut place = whole(&opened.entry.name);
    let (mut hasher, mut records, mut all_intact) = (Sha256::new(), 0, true);
    let mut lines = Forward::new(opened.file.try_clone()?);
    while let Some(line) = lines.next_line()? {
        records += 1;
        hasher.update(line);
        hasher.update(b"\n");
        if !Link::of(line).is_some_and(|link| link.intact) {
            (place.line, all_intact) = (Some(records), false);
            report.find(Problem::Edited, &place, None, chain::EDITED.to_owned());
        }
    }
    hasher.update(lines.unfinished());
    report.files += 1;
    report.kept_records += records;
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
