//! Reads many hosts' trails as one, in order of time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::path::PathBuf;

use mcpfence_core::record::Summary;

use super::query::Query;
use super::scan::{Progress, Scan, ScanError};

pub(crate) struct Merge {
    trails: Vec<TrailReader>,
    /// The time of each unfinished trail's next line, and the trail's position.
    next: BinaryHeap<Reverse<(String, usize)>>,
}

struct TrailReader {
    scan: Scan,
    lines: Vec<u8>,
    /// Where in `lines` the next one starts.
    offset: usize,
    is_caught_up: bool,
}

impl Merge {
    /// The query's `last` counts over all the trails.
    pub(crate) fn new(dirs: &[PathBuf], query: &Query) -> Result<Self, ScanError> {
        let shares = match query.last {
            Some(last) => Vec::from_iter(shares_of_last(dirs, query, last)?.into_iter().map(Some)),
            None => vec![None; dirs.len()],
        };
        Self::open(dirs, query, &shares)
    }

    fn open(dirs: &[PathBuf], query: &Query, lasts: &[Option<u64>]) -> Result<Self, ScanError> {
        let mut merge = Self {
            trails: Vec::new(),
            next: BinaryHeap::new(),
        };
        for (position, (dir, &last)) in dirs.iter().zip(lasts).enumerate() {
            let query = Query {
                last,
                ..query.clone()
            };
            merge.trails.push(TrailReader {
                scan: Scan::new(dir, &query, None)?,
                lines: Vec::new(),
                offset: 0,
                is_caught_up: false,
            });
            merge.queue(position)?;
        }
        Ok(merge)
    }

    /// The next line with its newline, and the position of its trail.
    pub(crate) fn next_line(&mut self) -> Result<Option<(usize, Vec<u8>)>, ScanError> {
        let Some(Reverse((_, position))) = self.next.pop() else {
            return Ok(None);
        };
        let trail = &mut self.trails[position];
        let line = trail.peek().to_vec();
        trail.offset += line.len();
        self.queue(position)?;
        Ok(Some((position, line)))
    }

    fn queue(&mut self, position: usize) -> Result<(), ScanError> {
        let trail = &mut self.trails[position];
        trail.fill()?;
        if let Some(record) = Summary::of(trail.peek()) {
            self.next.push(Reverse((record.time.to_owned(), position)));
        }
        Ok(())
    }
}

impl TrailReader {
    fn fill(&mut self) -> Result<(), ScanError> {
        if self.offset < self.lines.len() {
            return Ok(());
        }
        self.lines.clear();
        self.offset = 0;
        while self.lines.is_empty() && !self.is_caught_up {
            self.is_caught_up = self.scan.step_into(&mut self.lines)? == Progress::CaughtUp;
        }
        // There may be more hosts than a process may have open files.
        self.scan.rest();
        Ok(())
    }

    /// Empty at the end.
    fn peek(&self) -> &[u8] {
        let rest = &self.lines[self.offset..];
        &rest[..memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1)]
    }
}

/// How many of the last matches are in each trail.
fn shares_of_last(dirs: &[PathBuf], query: &Query, last: u64) -> Result<Vec<u64>, ScanError> {
    let matches_only = Query {
        outcomes: false,
        effects: false,
        ..query.clone()
    };
    let mut merge = Merge::open(dirs, &matches_only, &vec![Some(last); dirs.len()])?;
    let mut latest = VecDeque::new();
    while let Some((position, _)) = merge.next_line()? {
        latest.push_back(position);
        if latest.len() as u64 > last {
            latest.pop_front();
        }
    }
    let mut shares = vec![0; dirs.len()];
    for position in latest {
        shares[position] += 1;
    }
    Ok(shares)
}
