//! The life of the long-running daemon: start, reload, and a stop that breaks no session.

use std::sync::Arc;

use anyhow::Result;
use mcpfence_link::message::StopReason;
use mcpfence_monitor::sys::systemd;
use mcpfence_monitor::{Dirs, Monitor, MonitorSettings, Store};
use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::Signals;

use super::switch;

/// `settings` is called only once the sessions of the last daemon are safe from its errors.
pub(crate) fn serve(dirs: &Dirs, settings: impl FnOnce() -> Result<MonitorSettings>) -> Result<()> {
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGUSR2])?;
    lift_descriptor_limit();
    let store = Store::open(dirs)?;
    let mut reason = StopReason::Off;
    let is_off = switch::is_off(&dirs.named);
    let result = if is_off {
        tracing::info!("mcpfence is off: `mcpfence on` starts it again");
        Ok(())
    } else {
        settings().and_then(|settings| govern(settings, dirs, &store, signals, &mut reason))
    };
    // Also after an error: sessions must not wait for a daemon that may never come.
    let handed_over = store.hand_over(dirs, reason);
    if is_off {
        systemd::ready();
    }
    result.and(handed_over)
}

fn govern(
    settings: MonitorSettings,
    dirs: &Dirs,
    store: &Arc<Store>,
    mut signals: Signals,
    reason: &mut StopReason,
) -> Result<()> {
    let stopper = signals.handle();
    let monitor = Monitor::start(settings, dirs, store.clone(), move || stopper.close())?;
    systemd::ready();
    let mut last_signal = None;
    for signal in signals.forever() {
        if signal != SIGHUP {
            last_signal = Some(signal);
            break;
        }
        monitor.reload();
    }
    *reason = if switch::is_off(&dirs.named) {
        StopReason::Off
    } else if is_restart(last_signal) {
        StopReason::Restart
    } else {
        StopReason::Stop
    };
    match monitor.stop(dirs, *reason) {
        // A failure would make systemd start a daemon that was told to stop.
        Err(error) if last_signal.is_some() => tracing::error!("{error:#}"),
        stopped => drop(stopped?),
    }
    Ok(())
}

/// systemd closes its store, with the sessions in it, unless it is the one that restarts us.
fn is_restart(signal: Option<i32>) -> bool {
    if systemd::is_service() {
        systemd::is_restarting()
    } else {
        signal == Some(SIGUSR2)
    }
}

/// A session takes four descriptors.
pub(crate) fn lift_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}
