//! The life of the long-running daemon: start, reload, and a stop that breaks no session.

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::place::Place;
use super::{Daemon, Setup, switch};
use crate::judge::Engine;
use crate::relay::passthrough;
use crate::relay::stdio::{self, Recovered};
use crate::sys::systemd;

/// `setup` is called only once the sessions of the last daemon are safe from its errors.
pub fn serve(place: &Place, setup: impl FnOnce() -> Result<Setup>) -> Result<()> {
    let runtime = super::runtime()?;
    let _inside = runtime.enter();
    let mut signals = Signals::catch()?;
    lift_descriptor_limit();
    let (store, mut waiting) = stdio::open_store(&place.runtime_dir)?;
    let started = (!switch::is_off(&place.state_dir))
        .then(|| Daemon::start(setup()?, place, store.clone(), &mut waiting))
        .transpose();
    let Ok(Some(daemon)) = started else {
        // Sessions must not wait for a daemon that may never come.
        let_go(waiting, place)?;
        store.close();
        started?;
        tracing::info!("mcpfence is off: `mcpfence on` starts it again");
        systemd::ready();
        return Ok(());
    };
    systemd::ready();
    runtime.block_on(signals.until_stopped(&daemon.engine));

    let reason = match () {
        () if switch::is_off(&place.state_dir) => "off",
        () if systemd::is_restarting() => "restart",
        () => "stop",
    };
    runtime.block_on(daemon.http.stop());
    let result = daemon.stop(reason, |mut sessions| {
        if reason == "restart" {
            sessions = sessions.into_iter().filter_map(stdio::park).collect();
        }
        passthrough::hand_over(sessions, &place.runtime_dir)
    });
    drop(_inside);
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

/// A session takes four descriptors.
pub fn lift_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

fn let_go(waiting: Recovered, place: &Place) -> Result<()> {
    let sessions = waiting.sessions.into_iter();
    let sessions = sessions.map(|(slot, handover)| handover.into_copied(slot));
    passthrough::hand_over(sessions.collect(), &place.runtime_dir)
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    pub async fn next(&mut self) -> rustix::process::Signal {
        tokio::select! {
            _ = self.terminate.recv() => rustix::process::Signal::TERM,
            _ = self.interrupt.recv() => rustix::process::Signal::INT,
            _ = self.hangup.recv() => rustix::process::Signal::HUP,
        }
    }

    async fn until_stopped(&mut self, engine: &Engine) {
        while self.next().await == rustix::process::Signal::HUP {
            let engine = engine.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(error) = engine.reload("SIGHUP") {
                    tracing::error!("the last good policy stays in force: {error:#}");
                }
            });
        }
    }
}
