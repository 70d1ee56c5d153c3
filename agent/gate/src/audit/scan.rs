//! Reads the records that fit a query, oldest first, a bounded step at a time.
//!
//! A scan holds one file open, and finds the next one by `seq`, so pruning may go on under it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use mcpfence_core::record::Summary;

use super::files::{self, FileKind, TrailFile};
use super::lines::{BackwardLines, ForwardLines};
use super::query::{Query, QueryError, RecordFilter};

/// A step ends after reading this much, or after giving out this much.
const STEP_READ_BYTES: usize = 8 << 20;
const STEP_MATCHED_BYTES: usize = 64 << 10;

/// Calls whose outcome is looked for at one time.
const MAX_AWAITED: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error("there is no audit trail in {0}")]
    NoTrail(PathBuf),
    #[error("cannot read the audit trail in {0}")]
    Io(PathBuf, #[source] io::Error),
    #[error("the records after {0} were pruned before they could be read")]
    Overtaken(u64),
}

impl ScanError {
    /// For `map_err`.
    pub(super) fn io(dir: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Io(dir.to_owned(), error)
    }

    /// The trail's files, or an error if `dir` has never held a trail.
    pub(super) fn require_trail(dir: &Path) -> Result<Vec<TrailFile>, Self> {
        match files::list(dir) {
            Ok(entries) if !entries.is_empty() || dir.join(files::HEAD_FILE).exists() => {
                Ok(entries)
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Self::Io(dir.to_owned(), error))
            }
            _ => Err(Self::NoTrail(dir.to_owned())),
        }
    }
}

/// What the trail held when a scan began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Nothing has been pruned from this `seq` on.
    pub complete_from: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    More,
    /// All is read. A scan that follows can be stepped again later.
    CaughtUp,
}

pub struct Scan {
    dir: PathBuf,
    filter: RecordFilter,
    follow: bool,
    extent: Extent,
    /// The newest file and its length at the start, where a scan that does not follow ends.
    end: FileOffset,
    /// Records up to this one are not given out.
    floor: u64,
    rewind: Option<BackwardSearch>,
    reading: Option<CurrentFile>,
    /// The scan has reached the unbroken chain.
    in_chain: bool,
    /// The calls that were given out and whose outcome is still to come, if outcomes are wanted.
    awaited: Option<BTreeSet<u64>>,
    /// The same for effects, which most calls never get.
    awaited_effects: Option<BTreeSet<u64>>,
}

/// A byte of the trail. Later bytes compare as greater.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct FileOffset {
    /// The `seq` of the file's first record.
    file: u64,
    offset: u64,
}

/// The search, from the end, for where the last few matches begin.
struct BackwardSearch {
    wanted: u64,
    /// Everything from this `seq` on has been looked at.
    before: u64,
    earliest_match: Option<u64>,
    file: Option<(TrailFile, BackwardLines)>,
}

struct CurrentFile {
    entry: TrailFile,
    lines: ForwardLines,
    last_seen: u64,
    past_until: bool,
    /// Once a later file exists this one is complete, but it may have grown just before.
    has_successor: bool,
}

impl Scan {
    /// With `only_uid`, no record but that user's is given out.
    pub fn new(dir: &Path, query: &Query, only_uid: Option<u32>) -> Result<Self, ScanError> {
        let filter = RecordFilter::new(query, only_uid)?;
        let entries = ScanError::require_trail(dir)?;
        let oldest = entries.iter().find(|entry| entry.kind == FileKind::Segment);
        let (last, end) = match entries.last() {
            Some(newest) => find_end(dir, newest).map_err(ScanError::io(dir))?,
            None => Default::default(),
        };
        let extent = Extent {
            complete_from: oldest.map_or(1, |entry| entry.first),
            last,
        };
        Ok(Self {
            dir: dir.to_owned(),
            filter,
            follow: query.follow,
            extent,
            end,
            floor: query.after.unwrap_or(0),
            rewind: query.last.map(|wanted| BackwardSearch {
                wanted,
                before: extent.last.saturating_add(1),
                earliest_match: None,
                file: None,
            }),
            reading: None,
            in_chain: false,
            awaited: Some(BTreeSet::new()).filter(|_| query.outcomes),
            awaited_effects: Some(BTreeSet::new()).filter(|_| query.effects),
        })
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Closes the open file until the next step, so that a stalled reader pins no pruned one.
    pub fn rest(&mut self) {
        if let Some(reading) = self.reading.take() {
            self.floor = self.floor.max(reading.last_seen);
        }
    }

    /// Gives `visit` every match there is now, as a line without its newline.
    pub fn for_each(
        &mut self,
        mut visit: impl FnMut(&Summary<'_>, &[u8]),
    ) -> Result<(), ScanError> {
        while self.step(&mut visit)? == Progress::More {}
        Ok(())
    }

    /// Appends the next few matches to `lines`.
    pub fn step_into(&mut self, lines: &mut Vec<u8>) -> Result<Progress, ScanError> {
        self.step(&mut |_, line| {
            lines.extend_from_slice(line);
            lines.push(b'\n');
        })
    }

    pub fn step(
        &mut self,
        visit: &mut impl FnMut(&Summary<'_>, &[u8]),
    ) -> Result<Progress, ScanError> {
        let dir = self.dir.clone();
        if let Some(rewind) = self.rewind.take() {
            self.rewind = self.step_back(rewind).map_err(ScanError::io(&dir))?;
            return Ok(Progress::More);
        }
        if let Some(progress) = self.read_on(visit).map_err(ScanError::io(&dir))? {
            return Ok(progress);
        }
        let entries = files::list(&dir).map_err(ScanError::io(&dir))?;
        match self.next_file(&entries)? {
            NextFile::Open(entry) => self.enter(entry).map_err(ScanError::io(&dir))?,
            NextFile::Reread => {}
            NextFile::Nothing => return Ok(Progress::CaughtUp),
        }
        Ok(Progress::More)
    }

    /// `None` once the start is found, and `floor` set to just before it.
    fn step_back(&mut self, mut rewind: BackwardSearch) -> io::Result<Option<BackwardSearch>> {
        let mut read = 0;
        while rewind.wanted > 0 && rewind.before > self.floor.saturating_add(1) {
            if read > STEP_READ_BYTES {
                return Ok(Some(rewind));
            }
            let Some((entry, lines)) = &mut rewind.file else {
                let entries = files::list(&self.dir)?;
                let Some(entry) = entries.into_iter().rfind(|e| e.first < rewind.before) else {
                    break;
                };
                let lines = entry.open(&self.dir)?.map(BackwardLines::new).transpose()?;
                rewind.file = lines.map(|lines| (entry, lines));
                continue;
            };
            let line = lines.previous_line()?;
            read += line.map_or(0, <[u8]>::len);
            let record = line.map(|line| Summary::of(line).filter(|r| r.seq < rewind.before));
            let is_sorted = entry.kind == FileKind::Segment;
            match record {
                Some(None) => {}
                Some(Some(record)) if !(is_sorted && self.filter.is_too_early(&record)) => {
                    if self.filter.accepts(&record) {
                        rewind.wanted -= 1;
                        rewind.earliest_match = Some(record.seq);
                    }
                }
                _ => {
                    rewind.before = entry.first;
                    rewind.file = None;
                }
            }
        }
        let start = rewind.earliest_match.map(|seq| seq.saturating_sub(1));
        self.floor = self.floor.max(start.unwrap_or(self.extent.last));
        Ok(None)
    }

    /// `None` at the end of the file.
    fn read_on(
        &mut self,
        visit: &mut impl FnMut(&Summary<'_>, &[u8]),
    ) -> io::Result<Option<Progress>> {
        let Some(reading) = &mut self.reading else {
            return Ok(None);
        };
        let mut read = 0;
        let mut matched = 0;
        while read < STEP_READ_BYTES && matched < STEP_MATCHED_BYTES {
            let place = FileOffset {
                file: reading.entry.first,
                offset: reading.lines.offset(),
            };
            if !self.follow && place >= self.end {
                return Ok(Some(Progress::CaughtUp));
            }
            let Some(line) = reading.lines.next_line()? else {
                return Ok(None);
            };
            read += line.len() + 1;
            let Some(record) = Summary::of(line) else {
                continue;
            };
            reading.last_seen = record.seq;
            if record.seq <= self.floor {
                continue;
            }
            let fits = self.filter.accepts(&record);
            let is_outcome = is_awaited(&mut self.awaited, "outcome", &record, fits);
            let is_effect = is_awaited(&mut self.awaited_effects, "effect", &record, fits);
            if fits || is_outcome || is_effect {
                matched += line.len();
                visit(&record, line);
            } else if reading.entry.kind == FileKind::Segment
                && self.filter.is_too_late(&record)
                && self.awaited.as_ref().is_none_or(BTreeSet::is_empty)
                && !std::mem::replace(&mut reading.past_until, true)
            {
                reading.lines.skip_to(|_| false)?;
            }
        }
        Ok(Some(Progress::More))
    }

    fn next_file(&mut self, entries: &[TrailFile]) -> Result<NextFile, ScanError> {
        let mut finished = None;
        if let Some(reading) = &mut self.reading {
            let mut later = entries.iter().filter(|entry| **entry > reading.entry);
            let Some(successor) = later.next() else {
                return Ok(NextFile::Nothing);
            };
            if !std::mem::replace(&mut reading.has_successor, true) {
                return Ok(NextFile::Reread);
            }
            // By name while the chain is whole, so that a forged `seq` hides no later record.
            let is_segment = reading.entry.kind == FileKind::Segment;
            if is_segment && entries.contains(&reading.entry) {
                return Ok(NextFile::Open(successor.clone()));
            }
            self.floor = self.floor.max(reading.last_seen);
            finished = entries.iter().position(|entry| *entry == reading.entry);
        }
        let next = self.floor.saturating_add(1);
        let mut segments = entries.iter().filter(|it| it.kind == FileKind::Segment);
        if self.follow && self.in_chain && !segments.any(|it| it.first <= next) {
            return Err(ScanError::Overtaken(self.floor));
        }
        let started = entries.partition_point(|entry| entry.first <= next);
        let index = started
            .saturating_sub(1)
            .max(finished.map_or(0, |at| at + 1));
        Ok(entries
            .get(index)
            .cloned()
            .map_or(NextFile::Nothing, NextFile::Open))
    }

    fn enter(&mut self, entry: TrailFile) -> io::Result<()> {
        let Some(file) = entry.open(&self.dir)? else {
            return Ok(());
        };
        let mut lines = ForwardLines::new(file);
        let is_sorted = entry.kind == FileKind::Segment;
        lines.skip_to(|record| {
            record.seq > self.floor && !(is_sorted && self.filter.is_too_early(record))
        })?;
        self.in_chain = is_sorted;
        self.reading = Some(CurrentFile {
            last_seen: entry.first.saturating_sub(1),
            entry,
            lines,
            past_until: false,
            has_successor: false,
        });
        Ok(())
    }
}

/// The last record's `seq`, and where the newest file ends.
fn find_end(dir: &Path, newest: &TrailFile) -> io::Result<(u64, FileOffset)> {
    let mut last = None;
    let mut offset = u64::MAX;
    if let Some(file) = newest.open(dir)? {
        last = BackwardLines::new(file.try_clone()?)?.find(|line| Some(Summary::of(line)?.seq))?;
        offset = file.metadata()?.len();
    }
    let file = newest.first;
    Ok((
        last.unwrap_or(file.saturating_sub(1)),
        FileOffset { file, offset },
    ))
}

enum NextFile {
    Open(TrailFile),
    Reread,
    Nothing,
}

/// Notes a forwarded call that fits, and tells whether the record is of this kind and about one.
fn is_awaited(
    awaited: &mut Option<BTreeSet<u64>>,
    kind: &str,
    record: &Summary<'_>,
    fits: bool,
) -> bool {
    let Some(awaited) = awaited else {
        return false;
    };
    if fits && record.kind == "call" && record.verdict.as_deref() == Some("allow") {
        awaited.insert(record.seq);
        if awaited.len() > MAX_AWAITED {
            awaited.pop_first();
        }
    }
    record.kind == kind && record.call.is_some_and(|call| awaited.remove(&call))
}
