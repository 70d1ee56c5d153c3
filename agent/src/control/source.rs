//! The audit trail, read alike through the daemon or straight from a state directory.

use std::path::{Path, PathBuf};

use mcpfence_core::record::Head;

use super::client::Answer;
use super::records::FOLLOW_INTERVAL;
use super::{Client, ClientError};
use crate::audit::stats::{By, Row, Tally};
use crate::audit::verify::{Report, verify};
use crate::audit::{Extent, Progress, Query, Scan};

pub enum Source {
    Daemon(Client),
    Dir(PathBuf),
}

impl Source {
    pub fn new(socket: &Path, state_dir: Option<&Path>) -> Self {
        match state_dir {
            Some(dir) => Self::Dir(dir.to_owned()),
            None => Self::Daemon(Client::new(socket)),
        }
    }

    pub fn records(&self, query: &Query) -> anyhow::Result<Records> {
        match self {
            Self::Daemon(client) => client.records(query).map_err(with_hint),
            Self::Dir(dir) => {
                let scan = Box::new(Scan::new(dir, query, None)?);
                Ok(Records {
                    extent: scan.extent(),
                    origin: Origin::Dir {
                        scan,
                        follow: query.follow,
                        caught_up: false,
                    },
                })
            }
        }
    }

    pub fn stats(&self, query: &Query, by: &[By]) -> anyhow::Result<Vec<Row>> {
        match self {
            Self::Daemon(client) => client.stats(query, by).map_err(with_hint),
            Self::Dir(dir) => {
                let mut tally = Tally::new(by);
                Scan::new(dir, query, None)?.for_each(|record, _| tally.add(record))?;
                Ok(tally.rows().collect())
            }
        }
    }

    pub fn verify(&self, heads: &[Head]) -> anyhow::Result<Report> {
        match self {
            Self::Daemon(client) => client.verify(heads).map_err(with_hint),
            Self::Dir(dir) => Ok(verify(dir, heads)?),
        }
    }
}

fn with_hint(error: ClientError) -> anyhow::Error {
    match error {
        ClientError::NotRunning(_) => {
            anyhow::Error::from(error).context("cannot read the audit trail without --state-dir")
        }
        _ => error.into(),
    }
}

/// The lines that fit a query, oldest first.
pub struct Records {
    extent: Extent,
    origin: Origin,
}

enum Origin {
    Daemon {
        answer: Box<Answer>,
        unfinished: Vec<u8>,
    },
    Dir {
        scan: Box<Scan>,
        follow: bool,
        caught_up: bool,
    },
}

impl Records {
    pub(super) fn from_daemon(answer: Answer, extent: Extent) -> Self {
        let (answer, unfinished) = (Box::new(answer), Vec::new());
        let origin = Origin::Daemon { answer, unfinished };
        Self { extent, origin }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Whole lines, each with its newline. Empty while nothing comes, and `None` at the end.
    pub fn next_batch(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        match &mut self.origin {
            Origin::Daemon { answer, unfinished } => {
                let Some(chunk) = answer.chunk()? else {
                    return Ok(None);
                };
                unfinished.extend_from_slice(&chunk);
                let whole = memchr::memrchr(b'\n', unfinished).map_or(0, |last| last + 1);
                let rest = unfinished.split_off(whole);
                Ok(Some(std::mem::replace(unfinished, rest)))
            }
            Origin::Dir {
                scan,
                follow,
                caught_up,
            } => {
                match (*caught_up, *follow) {
                    (true, true) => std::thread::sleep(FOLLOW_INTERVAL),
                    (true, false) => return Ok(None),
                    _ => {}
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
            Self::lines(&batch).try_for_each(&mut visit)?;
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
