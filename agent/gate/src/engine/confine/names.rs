//! The addresses of the hosts that policies name.
//!
//! A name is looked up before a call, unless it was within five seconds. The call waits a second at
//! most, or 0.1 s if earlier addresses are known. Up to 32 addresses are kept for an hour.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A call this soon after a lookup needs no other.
pub(super) const FRESH_FOR: Duration = Duration::from_secs(5);
/// A large host gives other addresses each time, and the server asks for itself.
const REMEMBERED_FOR: Duration = Duration::from_hours(1);
const MAX_ADDRESSES: usize = 32;
/// A lookup goes on after this, and a later call has its result.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same where earlier addresses are known. They may have changed, so some wait is due.
const PATIENCE_AGAIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Names {
    known: Mutex<HashMap<String, Lookups>>,
    answered: Condvar,
}

#[derive(Default)]
struct Lookups {
    began: Option<Instant>,
    is_running: bool,
    /// The latest first.
    addresses: Vec<(IpAddr, Instant)>,
}

impl Names {
    pub(super) fn refresh(self: &Arc<Self>, names: &[&str]) {
        let mut known = self.known.lock();
        for &name in names {
            let lookups = known.entry(name.to_owned()).or_default();
            if !lookups.is_running && lookups.began.is_none_or(|it| it.elapsed() >= FRESH_FOR) {
                let all = Arc::clone(self);
                let name = name.to_owned();
                let thread = std::thread::Builder::new().name("lookup".into());
                lookups.is_running = thread.spawn(move || all.look_up(&name)).is_ok();
                lookups.began = Some(Instant::now());
            }
        }
        let is_known = |name: &&str| known.get(*name).is_some_and(|it| !it.addresses.is_empty());
        let patience = if names.iter().all(is_known) {
            PATIENCE_AGAIN
        } else {
            PATIENCE
        };
        self.answered.wait_while_for(
            &mut known,
            |known| {
                names
                    .iter()
                    .any(|name| known.get(*name).is_some_and(Lookups::is_worth_a_wait))
            },
            patience,
        );
    }

    pub(super) fn addresses(&self, name: &str) -> Vec<IpAddr> {
        let known = self.known.lock();
        let found = known.get(name).into_iter().flat_map(|it| &it.addresses);
        found.map(|(address, _)| *address).collect()
    }

    fn look_up(&self, name: &str) {
        let found = (name, 0).to_socket_addrs().map(Vec::from_iter);
        let mut known = self.known.lock();
        let lookups = known.entry(name.to_owned()).or_default();
        lookups.is_running = false;
        match found {
            Ok(found) => lookups.add(found.iter().map(|it| it.ip())),
            Err(error) => tracing::warn!("cannot look up {name}, which a `confine` names: {error}"),
        }
        self.answered.notify_all();
    }
}

impl Lookups {
    fn is_worth_a_wait(&self) -> bool {
        self.is_running && self.began.is_some_and(|it| it.elapsed() < PATIENCE)
    }

    fn add(&mut self, found: impl Iterator<Item = IpAddr>) {
        self.addresses
            .retain(|(_, seen)| seen.elapsed() < REMEMBERED_FOR);
        for address in found {
            self.addresses.retain(|(known, _)| *known != address);
            self.addresses.insert(0, (address, Instant::now()));
        }
        self.addresses.truncate(MAX_ADDRESSES);
    }
}
