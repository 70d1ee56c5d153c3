//! Carries stdio sessions, with no hop between reading, judging and writing.
//!
//! Each user with open sessions has one thread. Sharing one would let a user stall the others:
//! whoever holds the other end of a pipe can make even a non-blocking call on it wait.

mod carrier;
mod flow;
mod handover;
mod link;
mod port;
mod store;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use carrier::{Carrier, Mailbox, Order};
pub use flow::Flow;
pub use handover::Parcel;
pub use link::{Lane, Link};
pub use store::{Recovered, Seat, Store};

const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// Runs a job that may block, on some other thread.
pub type Workers = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

#[derive(Clone)]
pub struct Relay(Arc<Shared>);

struct Shared {
    /// By uid. The one for no user is always there, for when no other can be started.
    carriers: Mutex<HashMap<Option<u32>, Mailbox>>,
    memory_per_user: usize,
    workers: Workers,
}

impl Relay {
    pub fn start(memory_per_user: usize, workers: Workers) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            carriers: Mutex::default(),
            memory_per_user,
            workers,
        });
        let spare = Carrier::start(shared.clone(), None)?;
        shared.carriers.lock().insert(None, spare);
        Ok(Self(shared))
    }

    pub fn carry(&self, link: Link) {
        let (user, mut carriers) = (link.uid(), self.0.carriers.lock());
        if let Entry::Vacant(place) = carriers.entry(user) {
            match Carrier::start(self.0.clone(), user) {
                Ok(mailbox) => _ = place.insert(mailbox),
                Err(error) => tracing::warn!("cannot start a thread for a user: {error}"),
            }
        }
        match carriers.get(&user).or(carriers.get(&None)) {
            Some(mailbox) => mailbox.send(Order::Carry(Box::new(link))),
            None => link.end(),
        }
    }

    /// Tells each client whose list of tools is out of date.
    pub fn review_lists(&self) {
        for mailbox in self.0.carriers.lock().values() {
            mailbox.send(Order::ReviewLists);
        }
    }

    /// Gives the sessions back, except those of a thread that is stuck.
    pub fn stop(&self) -> Vec<Link> {
        let (reply, replies) = mpsc::channel();
        for (_, mailbox) in self.0.carriers.lock().drain() {
            mailbox.send(Order::Stop(reply.clone()));
        }
        drop(reply);
        let deadline = Instant::now() + STOP_PATIENCE;
        let patience = || deadline.saturating_duration_since(Instant::now());
        let batches = std::iter::from_fn(|| replies.recv_timeout(patience()).ok());
        batches.flatten().collect()
    }
}
