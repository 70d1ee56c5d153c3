//! Audit records as a command reads them, a batch of lines at a time.

use super::client_response::DaemonResponse;
use super::records::FOLLOW_INTERVAL;
use crate::audit::{Extent, Progress, Scan};

/// The lines that fit a query, oldest first.
pub struct Records {
    extent: Extent,
    origin: RecordOrigin,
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
}

impl Records {
    pub(super) fn from_daemon(answer: DaemonResponse, extent: Extent) -> Self {
        let origin = RecordOrigin::Daemon {
            answer: Box::new(answer),
            unfinished: Vec::new(),
        };
        Self { extent, origin }
    }

    pub(super) fn from_scan(scan: Scan, follow: bool) -> Self {
        Self {
            extent: scan.extent(),
            origin: RecordOrigin::Dir {
                scan: Box::new(scan),
                follow,
                caught_up: false,
            },
        }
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
