//! A session on its way from one process to another.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use mcpfence_core::identity::SessionInfo;
use mcpfence_core::json::Json;
use mcpfence_core::judge::{Call, Decision, Introduction, Judge, Judges, Outcome, Refusal, Ticket};
use mcpfence_core::session::{Limits, Outbox, Standing, StdioSession, Trial};
use mcpfence_ebpf::types::ChannelId;
use serde::{Deserialize, Serialize};

use super::flow::{Filter, Flow};
use super::link::{Lane, Link};
use super::store::Seat;
use crate::sys::channel::{Channel, Direction};
use crate::sys::letters;

/// The handover format. Its parts are borrowed for writing, since they can be large.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved<Session = StdioSession, Bytes = Outbox, Test = Trial> {
    version: Version,
    pub info: SessionInfo,
    server_input: u64,
    duplex: bool,
    open: [bool; 2],
    progress: Progress<Session>,
    unsent: Option<Bytes>,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    trial: Option<Test>,
}

#[derive(Serialize, Deserialize)]
enum Version {
    #[serde(rename = "1")]
    One,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress<Session> {
    Governed(Session),
    /// Between messages, with its open calls unknown.
    Idle,
    Copied {
        mid_line: bool,
    },
}

impl Saved {
    /// The session has moved on since this was written, and was last seen idle.
    pub fn forget_progress(&mut self, standing: Option<Standing>) {
        self.progress = Progress::Idle;
        self.unsent = None;
        self.trial = standing.map(Trial::resumed);
    }
}

pub struct Parcel {
    saved: Saved,
    lanes: [Option<Lane>; 2],
}

impl Parcel {
    /// `fds` holds each lane's source and sink. `None` if no lane is whole.
    pub(super) fn unpack(saved: Saved, mut fds: [[Option<OwnedFd>; 2]; 2]) -> Option<Self> {
        // systemd keeps only one descriptor for each open file.
        if let ([[client, server], down], true) = (&mut fds, saved.duplex) {
            *down = [server, client].map(|fd| fd.as_ref()?.try_clone().ok());
        }
        let lanes = fds.map(|[source, sink]| {
            let source = Channel::new(source?, Direction::Read).ok()?;
            Some(Lane::new(
                source,
                Channel::new(sink?, Direction::Write).ok()?,
            ))
        });
        let is_open = lanes.iter().any(Option::is_some);
        is_open.then_some(Self { saved, lanes })
    }

    /// Reads sessions up to the end of their list.
    pub fn receive_all(from: &UnixStream) -> io::Result<Vec<Self>> {
        let mut parcels = Vec::new();
        while let (Some(saved), fds) = letters::receive::<Option<Saved>>(from)? {
            let mut fds = fds.into_iter();
            let mut lane = |open: bool| [(); 2].map(|()| open.then(|| fds.next()).flatten());
            let fds = saved.open.map(&mut lane);
            parcels.extend(Self::unpack(saved, fds));
        }
        Ok(parcels)
    }

    pub fn info_mut(&mut self) -> &mut SessionInfo {
        &mut self.saved.info
    }

    pub fn user(&self) -> Option<u32> {
        self.saved.info.caller.uid
    }

    pub fn into_governed(mut self, seat: Seat, judges: &dyn Judges, limits: Limits) -> Link {
        // Calls passed unrecorded while it was only copied.
        self.saved.info.adopted |= matches!(self.saved.progress, Progress::Copied { .. });
        let judge = match self.saved.trial {
            Some(_) => judges.open_on_trial(self.saved.info.clone()),
            None => judges.resume(self.saved.info.clone()),
        };
        self.into_link(seat, |progress| {
            let session = match progress {
                Progress::Governed(session) => session,
                Progress::Idle => StdioSession::recovered(limits),
                Progress::Copied { mid_line } => {
                    let mut session = StdioSession::new(limits, true);
                    if mid_line {
                        session.skip_line();
                    }
                    session
                }
            };
            Filter::Governed(session, judge)
        })
    }

    pub fn into_copied(self, seat: Seat) -> Link {
        let link = self.into_link(seat, |progress| match progress {
            Progress::Governed(session) => Filter::Governed(session, Box::new(Absent)),
            Progress::Idle => Filter::Copy { mid_line: false },
            Progress::Copied { mid_line } => Filter::Copy { mid_line },
        });
        link.into_copied()
    }

    fn into_link(self, seat: Seat, filter: impl FnOnce(Progress<StdioSession>) -> Filter) -> Link {
        let flow = Flow {
            filter: filter(self.saved.progress),
            trial: self.saved.trial.map(Box::new),
            out: self.saved.unsent.unwrap_or_default(),
        };
        Link {
            info: self.saved.info,
            server_input: ChannelId(self.saved.server_input),
            attachment: None,
            duplex: self.saved.duplex,
            lanes: self.lanes,
            flow: Some(Box::new(flow)),
            seat,
        }
    }
}

impl Link {
    /// Stops judging the session.
    pub fn into_copied(mut self) -> Self {
        self.flow = self.flow.map(|flow| Box::new(flow.into_copy()));
        self
    }

    /// Writes sessions for [`Parcel::receive_all`].
    pub fn send_all(links: &mut [Self], to: &UnixStream) -> io::Result<()> {
        for link in links {
            link.forget_sent();
            let lanes = link.lanes.iter().flatten();
            let ends = lanes.flat_map(|lane| [lane.source.as_fd(), lane.sink.as_fd()]);
            letters::send(to, &link.saved(), &ends.collect::<Vec<_>>())?;
        }
        letters::send(to, &None::<()>, &[])
    }

    pub(super) fn saved(&self) -> Saved<&StdioSession, &Outbox, &Trial> {
        Saved {
            version: Version::One,
            info: self.info.clone(),
            server_input: self.server_input.0,
            duplex: self.duplex,
            open: self.lanes.each_ref().map(Option::is_some),
            progress: match self.flow.as_ref().map(|flow| &flow.filter) {
                Some(Filter::Governed(session, _)) => Progress::Governed(session),
                Some(&Filter::Copy { mid_line }) => Progress::Copied { mid_line },
                None => Progress::Idle,
            },
            unsent: self.flow.as_ref().map(|flow| &flow.out),
            trial: self.flow.as_ref().and_then(|flow| flow.trial.as_deref()),
        }
    }
}

/// Stands in while a session gives up the bytes that it holds, when no policy could be loaded.
struct Absent;

impl Judge for Absent {
    fn enforcing(&mut self) -> bool {
        false
    }

    fn may_block(&mut self) -> bool {
        false
    }

    fn decide(&mut self, _: &Call<'_>) -> Decision {
        let text = "mcpfence is not running".to_owned();
        Decision::Deny { text }
    }

    fn finished(&mut self, _: Ticket, _: Outcome) {}

    fn refused(&mut self, _: &Refusal) {}

    fn wants_lists_whole(&mut self) -> bool {
        false
    }

    fn listed(&mut self, _: Json<'_>) -> bool {
        true
    }

    fn introduced(&mut self, _: &Introduction) {}

    fn suspend(self: Box<Self>) {}
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn version_1_opens_whole_and_no_other_is_misread() {
        for line in include_str!("handover-v1.txt").lines() {
            let saved: Saved = serde_json::from_str(line).unwrap();
            let expected: Value = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_value(saved).unwrap(), expected);
            let later = line.replacen(r#""version":"1""#, r#""version":"2""#, 1);
            assert!(serde_json::from_str::<Saved>(&later).is_err());
        }
    }
}
