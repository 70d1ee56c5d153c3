//! A session on its way from one process to another.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use mcpfence_core::identity::SessionInfo;
use mcpfence_core::json::Json;
use mcpfence_core::judge::{Call, Decision, Introduction, Judge, Judges, Outcome, Refusal, Ticket};
use mcpfence_core::session::{Limits, Outbox, Standing, StdioSession, Trial};
use mcpfence_link::ipc;
use serde::{Deserialize, Serialize};

use super::flow::{FlowFilter, SessionFlow};
use super::session::{ChannelPair, Directions, RelayedSession};
use super::store::StoreSlot;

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
    slot: StoreSlot,
}

impl Handover {
    /// `None` if no direction has both of its descriptors.
    pub(super) fn unpack(
        saved: SavedStdio,
        slot: StoreSlot,
        ends: [Option<OwnedFd>; 4],
    ) -> Option<Self> {
        let [from_client, to_server, mut from_server, mut to_client] = ends;
        // systemd keeps only one descriptor for each open file.
        if saved.duplex && from_server.is_none() {
            from_server = to_server.as_ref().and_then(|fd| fd.try_clone().ok());
            to_client = from_client.as_ref().and_then(|fd| fd.try_clone().ok());
        }
        let directions = Directions {
            to_server: from_client
                .zip(to_server)
                .and_then(|(source, sink)| ChannelPair::new(source, sink)),
            to_client: from_server
                .zip(to_client)
                .and_then(|(source, sink)| ChannelPair::new(source, sink)),
        };
        directions.open().next()?;
        slot.reclaim(&saved.info, saved.server_input);
        Some(Self {
            saved,
            directions,
            slot,
        })
    }

    pub fn info_mut(&mut self) -> &mut SessionInfo {
        &mut self.saved.info
    }

    /// Passes it on untouched, as [`super::give`] would.
    pub fn give(&mut self, to: &UnixStream) -> io::Result<()> {
        self.saved.open = [
            self.directions.to_server.is_some(),
            self.directions.to_client.is_some(),
        ];
        ipc::send_bytes(
            to,
            &serde_json::to_vec(&self.saved)?,
            &self.directions.descriptors(),
        )
    }

    pub fn into_governed(mut self, judges: &dyn Judges, limits: Limits) -> RelayedSession {
        // Calls passed unrecorded while it was only copied.
        self.saved.info.adopted |= matches!(self.saved.progress, SavedProgress::Copied { .. });
        let judge = match self.saved.trial {
            Some(_) => judges.open_on_trial(self.saved.info.clone()),
            None => judges.resume(self.saved.info.clone()),
        };
        self.into_session(|progress| {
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

    pub fn into_copied(self) -> RelayedSession {
        let session = self.into_session(|progress| match progress {
            SavedProgress::Governed(session) => FlowFilter::Governed(session, Box::new(Absent)),
            SavedProgress::Idle => FlowFilter::Copy { mid_line: false },
            SavedProgress::Copied { mid_line } => FlowFilter::Copy { mid_line },
        });
        session.into_copied()
    }

    fn into_session(
        self,
        filter: impl FnOnce(SavedProgress<StdioSession>) -> FlowFilter,
    ) -> RelayedSession {
        let flow = SessionFlow {
            filter: filter(self.saved.progress),
            trial: self.saved.trial.map(Box::new),
            out: self.saved.unsent.unwrap_or_default(),
        };
        RelayedSession {
            delays_end: self.saved.info.attachment.is_some(),
            info: self.saved.info,
            server_input: self.saved.server_input,
            duplex: self.saved.duplex,
            directions: self.directions,
            flow: Some(Box::new(flow)),
            slot: self.slot,
        }
    }
}

pub(super) fn to_saved(session: &RelayedSession) -> SavedStdio<&StdioSession, &Outbox, &Trial> {
    SavedStdio {
        version: Version::One,
        info: session.info.clone(),
        server_input: session.server_input,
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
