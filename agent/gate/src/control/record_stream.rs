//! Audit records as a command reads them, a batch of lines at a time.

use super::client_response::DaemonResponse;
use super::records::FOLLOW_INTERVAL;
use crate::audit::merge::Merge;
use crate::audit::{Extent, Progress, Scan};

/// The lines that fit a query, oldest first.
pub struct Records {
    extent: Extent,
    origin: RecordOrigin,
    trail: usize,
}

enum RecordOrigin {
    Daemon {
        answer: Box<DaemonResponse>,
        unfinished: Vec<u8>,
    },
    Dir {
        scan: Box<Scan>,
        follow: bool,
        caught_up: bool,
    },
    Dirs(Merge),
}

impl Records {
    pub(super) fn from_daemon(answer: DaemonResponse, extent: Extent) -> Self {
        let origin = RecordOrigin::Daemon {
            answer: Box::new(answer),
            unfinished: Vec::new(),
        };
        Self {
            extent,
            origin,
            trail: 0,
        }
    }

    pub(super) fn from_scan(scan: Scan, follow: bool) -> Self {
        Self {
            extent: scan.extent(),
            trail: 0,
            origin: RecordOrigin::Dir {
                scan: Box::new(scan),
                follow,
                caught_up: false,
            },
        }
    }

    pub(super) fn from_merge(merge: Merge) -> Self {
        Self {
            extent: Extent::default(),
            origin: RecordOrigin::Dirs(merge),
            trail: 0,
        }
    }

    /// Which of many trails the last batch came from. Records' numbers mean nothing outside it.
    pub fn trail(&self) -> usize {
        self.trail
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Whole lines, each with its newline. Empty while nothing comes, and `None` at the end.
    pub fn next_batch(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        match &mut self.origin {
            RecordOrigin::Daemon { answer, unfinished } => {
                let Some(chunk) = answer.chunk()? else {
                    return Ok(None);
                };
                unfinished.extend_from_slice(&chunk);
                let whole = memchr::memrchr(b'\n', unfinished).map_or(0, |last| last + 1);
                let rest = unfinished.split_off(whole);
                Ok(Some(std::mem::replace(unfinished, rest)))
            }
            RecordOrigin::Dir {
                scan,
                follow,
                caught_up,
            } => {
                if *caught_up {
                    if !*follow {
                        return Ok(None);
                    }
                    std::thread::sleep(FOLLOW_INTERVAL);
                }
                let mut lines = Vec::new();
                *caught_up = scan.step_into(&mut lines)? == Progress::CaughtUp;
                Ok(Some(lines))
            }
            RecordOrigin::Dirs(merge) => {
                let Some((trail, line)) = merge.next_line()? else {
                    return Ok(None);
                };
                self.trail = trail;
                Ok(Some(line))
            }
        }
    }

    /// Gives `visit` each line without its newline.
    pub fn for_each(
        mut self,
        mut visit: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(batch) = self.next_batch()? {
            for line in Self::lines(&batch) {
                visit(line)?;
            }
        }
        Ok(())
    }

    /// The lines of a batch, without their newlines.
    pub fn lines(batch: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', batch)
            .map(move |end| &batch[std::mem::replace(&mut start, end + 1)..end])
    }
}
