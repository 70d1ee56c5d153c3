//! Gives each session to its user's thread.

use std::collections::hash_map;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::carrier::{Carrier, CarrierCommand, CarrierShared, SpawnBlocking};
use super::session::RelayedSession;

const STOP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct StdioRelay(Arc<CarrierShared>);

impl StdioRelay {
    pub fn start(memory_per_user: usize, workers: SpawnBlocking) -> io::Result<Self> {
        let shared = Arc::new(CarrierShared {
            carriers: Mutex::default(),
            memory_per_user,
            workers,
        });
        let spare = Carrier::start(shared.clone(), None)?;
        shared.carriers.lock().insert(None, spare);
        Ok(Self(shared))
    }

    pub fn carry(&self, session: RelayedSession) {
        let user = session.uid();
        let mut carriers = self.0.carriers.lock();
        if let hash_map::Entry::Vacant(place) = carriers.entry(user) {
            match Carrier::start(self.0.clone(), user) {
                Ok(mailbox) => _ = place.insert(mailbox),
                Err(error) => tracing::warn!("cannot start a thread for a user: {error}"),
            }
        }
        match carriers.get(&user).or(carriers.get(&None)) {
            Some(mailbox) => mailbox.send(CarrierCommand::Carry(Box::new(session))),
            None => session.end(),
        }
    }

    /// Tells each client whose list of tools is out of date.
    pub fn review_lists(&self) {
        for mailbox in self.0.carriers.lock().values() {
            mailbox.send(CarrierCommand::ReviewLists);
        }
    }

    /// Gives the sessions back, except those of a thread that is stuck.
    pub fn stop(&self) -> Vec<RelayedSession> {
        let (reply, replies) = mpsc::channel();
        for (_, mailbox) in self.0.carriers.lock().drain() {
            mailbox.send(CarrierCommand::Stop(reply.clone()));
        }
        drop(reply);
        let deadline = Instant::now() + STOP_PATIENCE;
        let patience = || deadline.saturating_duration_since(Instant::now());
        let batches = std::iter::from_fn(|| replies.recv_timeout(patience()).ok());
        batches.flatten().collect()
    }
}
