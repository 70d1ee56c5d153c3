//! Counters that many hosts share, in Valkey or Redis.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use mcpfence_core::policy::{Amount, Charge, Finding, Retry, Scope};
use parking_lot::Mutex;
use redis::Script;

use super::fleet_store::FleetStore;
use super::workers::Workers;
use crate::engine::settings::Settings;
use crate::engine::view::FleetStatus;
use crate::monitor::MonitorClient;

/// After a failure, calls are denied for this long with no wait, before the store is tried again.
const PAUSE: Duration = Duration::from_secs(1);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("fleet.lua")));

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Check,
    Charge,
    /// Of the charge that the store made at this time.
    Refund(u64),
}

pub(crate) struct Fleet {
    store: Arc<FleetStore>,
    workers: Workers,
    status: Mutex<FleetStatus>,
    pause: Pause,
}

/// When the pause after a failure ends. A success leaves no time here: any would lie ahead of a
/// call that read the clock just before, and deny it.
#[derive(Default)]
struct Pause(Mutex<Option<Instant>>);

impl Pause {
    fn holds_at(&self, time: Instant) -> bool {
        self.0.lock().is_some_and(|end| time < end)
    }

    fn after_reply(&self, has_failed: bool) {
        *self.0.lock() = has_failed.then(|| Instant::now() + PAUSE);
    }
}

/// One window of one counter, with the tightest limit on it among a call's charges.
struct FleetWindow<'c, 'a> {
    key: String,
    seconds: u32,
    amount: Amount,
    tightest: Option<&'c Charge<'a>>,
}

impl Fleet {
    /// Connects when a call needs it, so that the daemon starts while the store is down.
    pub(crate) fn new(
        url: &str,
        settings: &Settings,
        monitor: &Arc<MonitorClient>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            store: Arc::new(FleetStore::new(url, settings, monitor)?),
            workers: Workers::default(),
            status: Mutex::default(),
            pause: Pause::default(),
        })
    }

    pub(crate) fn status(&self) -> FleetStatus {
        self.status.lock().clone()
    }

    pub(crate) fn stop_idle_threads(&self) {
        self.workers.stop_idle_threads();
    }

    /// Applies to the fleet's charges among these, all or none, and gives the store's time.
    pub(crate) fn apply<'a>(
        fleet: Option<&Self>,
        operation: Operation,
        charges: &[Charge<'a>],
    ) -> Result<u64, Finding<'a>> {
        let charges: Vec<_> = charges
            .iter()
            .filter(|charge| charge.counter.scope == Scope::Fleet)
            .collect();
        let Some(first) = charges.first() else {
            return Ok(0);
        };
        if let Some(too_large) = charges
            .iter()
            .find(|charge| charge.amount > charge.limit.max)
        {
            return Err(too_large.refusal(None));
        }
        let windows = windows(&charges);
        match fleet.and_then(|fleet| fleet.ask(operation, &windows)) {
            Some((0, time)) => Ok(time),
            Some((position, wait_ms)) => {
                let full = windows.get(position - 1).and_then(|window| window.tightest);
                Err(full.unwrap_or(first).refusal(Some(wait_ms.div_ceil(1000))))
            }
            None => {
                let reason = "The store that counts this limit cannot be reached.";
                Err(Finding::new(&first.limit.id, reason, Retry::Later))
            }
        }
    }

    fn ask(&self, operation: Operation, windows: &[FleetWindow<'_, '_>]) -> Option<(usize, u64)> {
        if self.pause.holds_at(Instant::now()) {
            return None;
        }
        let mut invocation = SCRIPT.prepare_invoke();
        match operation {
            Operation::Check => invocation.arg("check").arg(0),
            Operation::Charge => invocation.arg("charge").arg(0),
            Operation::Refund(time) => invocation.arg("refund").arg(time),
        };
        for window in windows {
            let max = window.tightest.map(|charge| digits(charge.limit.max));
            invocation
                .key(&window.key)
                .arg(u64::from(window.seconds) * 1000);
            invocation
                .arg(digits(window.amount))
                .arg(max.unwrap_or_default());
        }
        // Looking up a name has no timeout of its own, hence the other thread.
        let store = Arc::clone(&self.store);
        let deadline = Instant::now() + store.timeout;
        let reply = self
            .workers
            .run(None, deadline, move || store.send(&invocation, deadline));
        let reply = reply.map(|reply| reply.map_err(|error| error.to_string()));
        let reply = reply.unwrap_or_else(|| Err("no answer in time".into()));

        let mut status = self.status.lock();
        match (&reply, &status.error) {
            (Err(error), None) => {
                tracing::warn!("the fleet store is down, so its limits deny: {error}")
            }
            (Ok(_), Some(_)) => tracing::info!("the fleet store is back"),
            _ => {}
        }
        status.error = reply.clone().err();
        status.failures += u64::from(reply.is_err());
        self.pause.after_reply(reply.is_err());
        reply.ok()
    }
}

/// An amount as the script takes it, since Lua's numbers would round it.
fn digits(amount: Amount) -> String {
    format!("{:036}", amount.billionths())
}

fn windows<'c, 'a>(charges: &[&'c Charge<'a>]) -> Vec<FleetWindow<'c, 'a>> {
    let mut windows = Vec::new();
    for charge in charges.iter().filter(|charge| !charge.repeats) {
        for &seconds in &charge.counter.windows {
            let limits = charges.iter().copied();
            let limits = limits.filter(|it| it.key == charge.key && it.limit.window == seconds);
            windows.push(FleetWindow {
                key: format!("mcpfence:1:{}:{seconds}", charge.key),
                seconds,
                amount: charge.amount,
                tightest: limits.min_by_key(|it| it.limit.max),
            });
        }
    }
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_pauses_a_call_that_began_before_the_reply() {
        let began = Instant::now();
        let pause = Pause::default();
        assert!(!pause.holds_at(began));
        pause.after_reply(true);
        assert!(pause.holds_at(began));
        assert!(!pause.holds_at(Instant::now() + PAUSE));
        pause.after_reply(false);
        assert!(!pause.holds_at(began));
    }
}
