//! Turns the kernel's events into governed sessions.

mod confirm;
mod dispatch;
mod doubts;
mod freeze;
mod held;
pub mod http;
mod identify;
mod inject;
mod inspect;
mod journal;
mod mirrors;
mod plan;
mod queue;
mod rehearsal;
mod rewind;
mod settings;
mod splice;
mod stdio;
mod step;
mod surgery;
pub mod sweep;
mod topology;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mcpfence_core::histogram::Histogram;
use mcpfence_core::identity::{Miss, MissReason, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_ebpf::types::{ChannelId, Hold, action};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

pub use dispatch::Dispatcher;
pub use identify::Identifier;
pub use mirrors::Mirrors;
pub use rehearsal::{rehearse, rehearse_seccomp};
pub use settings::{OnFailure, Settings};

use crate::probe::Tables;
use crate::relay::stdio::{SessionStore, StdioRelay};
use crate::sys::accounts;
use crate::sys::process::id_from_kernel;
use crate::sys::ptrace::is_gone;

/// Channels come and go with no word to us, so their strikes are forgotten in bulk.
const MAX_STRUCK_CHANNELS: usize = 4096;

/// What every splice shares.
pub struct Capture {
    pub settings: Settings,
    /// Where the journals go.
    pub runtime_dir: PathBuf,
    pub tables: Arc<Tables>,
    pub judges: Arc<dyn Judges>,
    pub identifier: Arc<Identifier>,
    pub relay: StdioRelay,
    pub http: http::Http,
    pub store: Arc<SessionStore>,
    pub mirrors: Mirrors,
    pub hold_time: Mutex<Histogram>,
    pub strikes: Mutex<HashMap<ChannelId, u8>>,
    pub doubts: doubts::Doubts,
    pub dismissed: AtomicU64,
}

impl Capture {
    /// Holds no read of this channel again.
    fn dismiss(&self, hold: &Hold) {
        self.tables.dismiss(hold.channel);
        self.tables.unwatch(hold.pid);
        self.dismissed.fetch_add(1, Ordering::Relaxed);
    }

    /// Counts a hold that led to nothing, and returns how many the channel has had.
    fn strike(&self, channel: ChannelId) -> u8 {
        let mut strikes = self.strikes.lock();
        if strikes.len() >= MAX_STRUCK_CHANNELS {
            strikes.clear();
        }
        let count = strikes.entry(channel).or_default();
        *count = count.saturating_add(1);
        *count
    }

    /// Lets go of a hold with no descriptor and no thread, for when we can get neither.
    fn abandon(&self, hold: &Hold, cause: &io::Error) {
        if hold.action == action::STOPPED && !is_gone(cause) {
            let _ = kill(Pid::from_raw(hold.pid as i32), Signal::SIGCONT);
        }
        self.tables.holds.remove(hold.tid);
        if !is_gone(cause) {
            self.judges.missed(Miss {
                reason: match cause.kind() {
                    io::ErrorKind::QuotaExceeded => MissReason::OverLimit,
                    _ => MissReason::SpliceFailed,
                },
                transport: Transport::Stdio,
                server: None,
                server_process: Some(id_from_kernel(hold.pid, hold.process_start)),
                caller: accounts::user(hold.uid),
                killed: false,
                detail: format!("the daemon could not examine it: {cause}"),
            });
        }
    }
}
