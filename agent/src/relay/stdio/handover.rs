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

use super::flow::{FlowFilter, SessionFlow};
use super::session::{ChannelPair, Directions, RelayedSession};
use super::store::StoreSlot;
use crate::sys::channel::{Channel, Direction};
use crate::sys::letters;

/// The handover format. Its parts are borrowed for writing, since they can be large.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedStdio<Session = StdioSession, Bytes = Outbox, Test = Trial> {
    version: Version,
    pub info: SessionInfo,
    server_input: u64,
    duplex: bool,
    open: [bool; 2],
    progress: SavedProgress<Session>,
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
enum SavedProgress<Session> {
    Governed(Session),
    /// Between messages, with its open calls unknown.
    Idle,
    Copied {
        mid_line: bool,
    },
}

impl SavedStdio {
    /// The session has moved on since this was written, and was last seen idle.
    pub fn forget_progress(&mut self, standing: Option<Standing>) {
        self.progress = SavedProgress::Idle;
        self.unsent = None;
        self.trial = standing.map(Trial::resumed);
    }
}

pub struct Handover {
    saved: SavedStdio,
    directions: Directions,
}

impl Handover {
    /// `fds` holds each direction's source and sink. `None` if no direction is whole.
    pub(super) fn unpack(saved: SavedStdio, mut fds: [[Option<OwnedFd>; 2]; 2]) -> Option<Self> {
        // systemd keeps only one descriptor for each open file.
        if let ([[client, server], down], true) = (&mut fds, saved.duplex) {
            *down = [server, client].map(|fd| fd.as_ref()?.try_clone().ok());
        }
        let [to_server, to_client] = fds.map(|[source, sink]| {
            let source = Channel::new(source?, Direction::Read).ok()?;
            Some(ChannelPair::new(
                source,
                Channel::new(sink?, Direction::Write).ok()?,
            ))
        });
        if to_server.is_none() && to_client.is_none() {
            return None;
        }
        let directions = Directions {
            to_server,
            to_client,
        };
        Some(Self { saved, directions })
    }

    /// Reads sessions up to the end of their list.
    pub fn receive_all(from: &UnixStream) -> io::Result<Vec<Self>> {
        let mut handovers = Vec::new();
        while let (Some(saved), fds) = letters::receive::<Option<SavedStdio>>(from)? {
            let mut fds = fds.into_iter();
            let mut pair = |open: bool| [(); 2].map(|()| open.then(|| fds.next()).flatten());
            let fds = saved.open.map(&mut pair);
            handovers.extend(Self::unpack(saved, fds));
        }
        Ok(handovers)
    }

    pub fn info_mut(&mut self) -> &mut SessionInfo {
        &mut self.saved.info
    }

    pub fn user(&self) -> Option<u32> {
        self.saved.info.caller.uid
    }

    pub fn into_governed(
        mut self,
        slot: StoreSlot,
        judges: &dyn Judges,
        limits: Limits,
    ) -> RelayedSession {
        // Calls passed unrecorded while it was only copied.
        self.saved.info.adopted |= matches!(self.saved.progress, SavedProgress::Copied { .. });
        let judge = match self.saved.trial {
            Some(_) => judges.open_on_trial(self.saved.info.clone()),
            None => judges.resume(self.saved.info.clone()),
        };
        self.into_session(slot, |progress| {
            let session = match progress {
                SavedProgress::Governed(session) => session,
                SavedProgress::Idle => StdioSession::recovered(limits),
                SavedProgress::Copied { mid_line } => {
                    let mut session = StdioSession::new(limits, true);
                    if mid_line {
                        session.skip_line();
                    }
                    session
                }
            };
            FlowFilter::Governed(session, judge)
        })
    }

    pub fn into_copied(self, slot: StoreSlot) -> RelayedSession {
        let session = self.into_session(slot, |progress| match progress {
            SavedProgress::Governed(session) => FlowFilter::Governed(session, Box::new(Absent)),
            SavedProgress::Idle => FlowFilter::Copy { mid_line: false },
            SavedProgress::Copied { mid_line } => FlowFilter::Copy { mid_line },
        });
        session.into_copied()
    }

    fn into_session(
        self,
        slot: StoreSlot,
        filter: impl FnOnce(SavedProgress<StdioSession>) -> FlowFilter,
    ) -> RelayedSession {
        let flow = SessionFlow {
            filter: filter(self.saved.progress),
            trial: self.saved.trial.map(Box::new),
            out: self.saved.unsent.unwrap_or_default(),
        };
        RelayedSession {
            info: self.saved.info,
            server_input: ChannelId(self.saved.server_input),
            attachment: None,
            duplex: self.saved.duplex,
            directions: self.directions,
            flow: Some(Box::new(flow)),
            slot,
        }
    }
}

/// Writes sessions for [`Handover::receive_all`].
pub fn send_all(sessions: &mut [RelayedSession], to: &UnixStream) -> io::Result<()> {
    for session in sessions {
        session.forget_sent();
        let directions = session.directions.open();
        let ends = directions.flat_map(|pair| [pair.source.as_fd(), pair.sink.as_fd()]);
        letters::send(to, &to_saved(session), &ends.collect::<Vec<_>>())?;
    }
    letters::send(to, &None::<()>, &[])
}

pub(super) fn to_saved(session: &RelayedSession) -> SavedStdio<&StdioSession, &Outbox, &Trial> {
    SavedStdio {
        version: Version::One,
        info: session.info.clone(),
        server_input: session.server_input.0,
        duplex: session.duplex,
        open: [
            session.directions.to_server.is_some(),
            session.directions.to_client.is_some(),
        ],
        progress: match session.flow.as_ref().map(|flow| &flow.filter) {
            Some(FlowFilter::Governed(session, _)) => SavedProgress::Governed(session),
            Some(&FlowFilter::Copy { mid_line }) => SavedProgress::Copied { mid_line },
            None => SavedProgress::Idle,
        },
        unsent: session.flow.as_ref().map(|flow| &flow.out),
        trial: session.flow.as_ref().and_then(|flow| flow.trial.as_deref()),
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
            let saved: SavedStdio = serde_json::from_str(line).unwrap();
            let expected: Value = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_value(saved).unwrap(), expected);
            let later = line.replacen(r#""version":"1""#, r#""version":"2""#, 1);
            assert!(serde_json::from_str::<SavedStdio>(&later).is_err());
        }
    }
}
