//! Lets a call that the server sent back unrun, as with a redirect, be repeated with no new charge.
//!
//! Only the server says that the call did not run. So nothing is refunded, only that same call is
//! free, and only a few times.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use mcpfence_core::identity::SessionInfo;
use parking_lot::Mutex;

use super::hops::Paid;

/// Enough for a sign-in and a visit to a URL, with a redirect before each attempt.
const MAX_REPEATS: u8 = 5;
/// A person may have to sign in first.
const LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_PER_USER: usize = 1024;

struct Credit {
    call: blake3::Hash,
    instance: String,
    since: Instant,
    paid: Paid,
}

/// By user, oldest first.
#[derive(Default)]
pub(crate) struct Credits(Mutex<HashMap<Option<u32>, VecDeque<Credit>>>);

impl Credits {
    pub(crate) fn give(&self, call: blake3::Hash, to: &SessionInfo, mut paid: Paid) {
        paid.repeats += 1;
        if paid.repeats > MAX_REPEATS {
            return;
        }
        let mut users = self.0.lock();
        let credits = users.entry(to.caller.uid).or_default();
        if credits.len() >= MAX_PER_USER {
            credits.pop_front();
        }
        credits.push_back(Credit {
            call,
            instance: to.instance_id().to_owned(),
            since: Instant::now(),
            paid,
        });
    }

    /// The session may be a new one, as after a sign-in.
    pub(crate) fn take(&self, call: blake3::Hash, by: &SessionInfo) -> Option<Paid> {
        let mut users = self.0.lock();
        let credits = users.get_mut(&by.caller.uid)?;
        let position = credits
            .iter()
            .position(|it| it.call == call && it.instance == by.instance_id())?;
        let paid = credits.remove(position)?.paid;
        // A call that came back through a bridge left a credit at each hop.
        credits.retain(|it| it.paid.payment != paid.payment);
        Some(paid)
    }

    pub(crate) fn sweep(&self) {
        self.0.lock().retain(|_, credits| {
            credits.retain(|credit| credit.since.elapsed() < LIFETIME);
            !credits.is_empty()
        });
    }
}
