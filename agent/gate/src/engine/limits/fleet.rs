//! Counters that many hosts share, in Valkey or Redis.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use mcpfence_core::policy::{Amount, Charge, Finding, Retry, Scope};
use parking_lot::Mutex;
use redis::{ConnectionLike, RedisResult, Script, ScriptInvocation};

use super::workers::Workers;
use crate::engine::fleet::store::FleetStore;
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
    pub store: Arc<FleetStore>,
    /// How many replicas must have a charge before its call goes on.
    replicas: u32,
    workers: Workers,
    status: Mutex<FleetStatus>,
    /// Apart from the limits' error, since the store can serve one and not the other.
    approvals_error: Mutex<Option<String>>,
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
            store: Arc::new(FleetStore::new(url, settings, Some(Arc::clone(monitor)))?),
            replicas: settings.fleet_replicas(),
            workers: Workers::default(),
            status: Mutex::default(),
            approvals_error: Mutex::default(),
            pause: Pause::default(),
        })
    }

    pub(crate) fn status(&self) -> FleetStatus {
        let mut status = self.status.lock().clone();
        if status.error.is_none() {
            status.error = self.approvals_error.lock().clone();
        }
        status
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
        let request = StoreRequest {
            operation,
            windows: windows.iter().map(FleetWindow::as_arguments).collect(),
            replicas: self.replicas,
            deadline: Instant::now() + self.store.timeout,
        };
        // Looking up a name has no timeout of its own, hence the other thread.
        let store = Arc::clone(&self.store);
        let reply = self.workers.run(None, request.deadline, move || {
            store.send(|connection| request.send(connection))
        });
        let reply = match reply {
            Some(Ok(Some(reply))) => Ok(reply),
            Some(Err(error)) => Err(error.to_string()),
            Some(Ok(None)) | None => Err("no answer in time".into()),
        };
        self.note_reply(reply.as_ref().err().cloned());
        self.pause.after_reply(reply.is_err());
        reply.ok()
    }

    fn note_reply(&self, error: Option<String>) {
        let mut status = self.status.lock();
        match (&error, &status.error) {
            (Some(error), None) => {
                tracing::warn!("the fleet store is down, so its limits deny: {error}")
            }
            (None, Some(_)) => tracing::info!("the fleet store is back"),
            _ => {}
        }
        status.failures += u64::from(error.is_some());
        status.error = error;
    }

    pub(crate) fn note_approvals_reply(&self, error: Option<String>) {
        let mut last = self.approvals_error.lock();
        if let (Some(error), None) = (&error, &*last) {
            tracing::warn!("requests for approval do not reach the fleet store: {error}");
        }
        self.status.lock().failures += u64::from(error.is_some());
        *last = error;
    }

    pub(crate) fn note_refused_decision(&self) {
        self.status.lock().refused_decisions += 1;
    }
}

struct StoreRequest {
    operation: Operation,
    /// Each key, with its three arguments to the script.
    windows: Vec<(String, [String; 3])>,
    replicas: u32,
    deadline: Instant,
}

impl StoreRequest {
    /// `None` past the deadline, when the call has been denied and must not be charged.
    fn send(&self, connection: &mut dyn ConnectionLike) -> RedisResult<Option<(usize, u64)>> {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else {
            return Ok(None);
        };
        let reply = self.script(self.operation).invoke(connection)?;
        if let (Operation::Charge, (0, time), 1..) = (self.operation, reply, self.replicas) {
            // Zero would wait for ever.
            let patience_ms = (left.as_millis() as u64 / 2).max(1);
            let mut wait = redis::cmd("WAIT");
            let have_it: u32 = wait.arg(self.replicas).arg(patience_ms).query(connection)?;
            if have_it < self.replicas {
                // Otherwise retries would use up the limit while replicas are away.
                self.script(Operation::Refund(time))
                    .invoke::<()>(connection)?;
                let why = format!(
                    "{have_it} replicas took a charge, and {} must",
                    self.replicas
                );
                return Err(io::Error::other(why).into());
            }
        }
        Ok(Some(reply))
    }

    fn script(&self, operation: Operation) -> ScriptInvocation<'static> {
        let mut invocation = SCRIPT.prepare_invoke();
        match operation {
            Operation::Check => invocation.arg("check").arg(0),
            Operation::Charge => invocation.arg("charge").arg(0),
            Operation::Refund(time) => invocation.arg("refund").arg(time),
        };
        for (key, arguments) in &self.windows {
            invocation.key(key).arg(&arguments[..]);
        }
        invocation
    }
}

impl FleetWindow<'_, '_> {
    fn as_arguments(&self) -> (String, [String; 3]) {
        let millis = u64::from(self.seconds) * 1000;
        let max = self.tightest.map(|charge| digits(charge.limit.max));
        let arguments = [
            millis.to_string(),
            digits(self.amount),
            max.unwrap_or_default(),
        ];
        (self.key.clone(), arguments)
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
