//! Fetches what the screen shows, on threads of its own, and outlasts restarts of the daemon.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use mcpfence_core::record::{CallRecord, EffectRecord, Event, Record};

use crate::audit::Query;
use crate::control::{Client, Records};
use crate::judge::{
    ApprovalStage, ApprovalView, Coverage, KnownFrom, LimitView, ServerView, SessionView, Status,
};

/// Updates that may wait for the screen. Past this, the threads wait too.
pub(crate) const QUEUE: usize = 64;

/// The calls that the screen keeps.
pub(crate) const MAX_CALLS: usize = 1000;

const REFRESH: Duration = Duration::from_secs(1);

pub(crate) enum Update {
    Snapshot(Box<Snapshot>),
    Calls(Vec<RecordedCall>),
    Effects(Vec<EffectRecord>),
    Unreachable(String),
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub status: Status,
    /// The most recently active first, by whole minutes so that busy ones keep their places.
    pub sessions: Vec<SessionView>,
    /// The nearest to its cap first.
    pub limits: Vec<LimitView>,
    /// The pending ones, oldest first, so that a new one does not move the selection.
    pub approvals: Vec<ApprovalView>,
    /// The hosted servers that are not inspected, the last seen first.
    pub hosted: Vec<ServerView>,
}

pub(crate) struct RecordedCall {
    pub seq: u64,
    pub time: Timestamp,
    pub record: CallRecord,
    pub effect: Option<Box<EffectRecord>>,
}

impl Snapshot {
    pub fn fetch(client: &Client) -> anyhow::Result<Self> {
        let mut sessions = client.sessions()?;
        let now = Timestamp::now();
        sessions.sort_by_key(|session| {
            let idle = now.duration_since(session.last_call.unwrap_or(session.started));
            (idle.as_mins(), session.started)
        });
        let mut limits = client.limits()?;
        limits.sort_by(|a, b| b.share.total_cmp(&a.share));
        let mut approvals = client.approvals()?;
        approvals.retain(|approval| approval.state == ApprovalStage::Pending);
        approvals.sort_by_key(|approval| approval.requested);
        let status = client.status()?.judge;
        let mut hosted = Vec::new();
        if status.hosted_uninspected > 0 {
            hosted = client.servers()?;
            hosted.retain(|server| server.known_from == Some(KnownFrom::Connection));
            hosted.retain(|server| server.coverage == Coverage::NotCovered);
            hosted.sort_by_key(|server| Reverse(server.last_seen));
        }
        Ok(Self {
            status,
            hosted,
            sessions,
            limits,
            approvals,
        })
    }
}

/// The threads end when the receiver is dropped, or with the process.
pub(crate) fn start(socket: &Path) -> Receiver<Update> {
    let (sender, receiver) = sync_channel(QUEUE);
    for work in [refresh, follow] {
        let client = Client::new(socket);
        let sender = sender.clone();
        thread::spawn(move || work(&client, &sender));
    }
    receiver
}

fn refresh(client: &Client, updates: &SyncSender<Update>) {
    loop {
        thread::sleep(REFRESH);
        let update = match Snapshot::fetch(client) {
            Ok(snapshot) => Update::Snapshot(Box::new(snapshot)),
            Err(error) => Update::Unreachable(format!("{error:#}")),
        };
        if updates.send(update).is_err() {
            return;
        }
    }
}

fn follow(client: &Client, updates: &SyncSender<Update>) {
    let mut cursor = None;
    // `refresh` reports a daemon that is down.
    while updates.send(Update::Calls(Vec::new())).is_ok() {
        let _ = follow_from(client, &mut cursor, updates);
        thread::sleep(REFRESH);
    }
}

fn follow_from(
    client: &Client,
    cursor: &mut Option<u64>,
    updates: &SyncSender<Update>,
) -> anyhow::Result<()> {
    let mut records = client.records(&Query {
        kind: Some("call".into()),
        effects: true,
        follow: true,
        after: *cursor,
        last: match cursor {
            Some(_) => None,
            None => Some(MAX_CALLS as u64),
        },
        ..Query::default()
    })?;
    while let Some(batch) = records.next_batch()? {
        let mut calls = Vec::new();
        let mut effects = Vec::new();
        for Record {
            seq, time, event, ..
        } in Records::lines(&batch).flat_map(Record::parse)
        {
            *cursor = Some(seq);
            match event {
                Event::Call(record) => calls.push(RecordedCall {
                    seq,
                    time,
                    record,
                    effect: None,
                }),
                Event::Effect(effect) => effects.push(effect),
                _ => {}
            }
        }
        updates.send(Update::Calls(calls))?;
        updates.send(Update::Effects(effects))?;
    }
    Ok(())
}
