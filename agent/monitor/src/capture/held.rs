//! A process that the kernel programs have reported. Whatever happens, it is released on drop.

use std::io;
use std::time::Duration;

use mcpfence_ebpf::types::{Hold, action, traffic};
use mcpfence_link::channel::UnsafeChannel;
use mcpfence_link::hold::{HoldError, HoldErrorCause, HoldKind};
use mcpfence_link::message::{MonitorMiss, MonitorMissCause};
use mcpfence_link::thread::spawn_vital;
use nix::unistd::Pid;
use rustix::process::Signal;

use super::exchange::NoVerdict;
use super::freeze::Frozen;
use super::resume::resume;
use super::step::SpliceStep;
use crate::container;
use crate::probe;
use crate::shared::MonitorShared;
use crate::sys::process::{Process, key_from_kernel};
use crate::sys::procfs::{self, Status};
use crate::sys::ptrace::is_gone;

/// How long a process that seems to have been killed gets to prove it.
const DEATH_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Held<'a> {
    shared: &'a MonitorShared,
    pub process: Process,
    pub hold: Hold,
    pub frozen: Option<Frozen>,
}

impl<'a> Held<'a> {
    /// After an error there is nothing left to release.
    pub fn open(shared: &'a MonitorShared, hold: Hold) -> io::Result<Self> {
        let process = Process::open(key_from_kernel(hold.pid, hold.process_start));
        Ok(Self {
            shared,
            process: process.inspect_err(|error| abandon(shared, &hold, error))?,
            hold,
            frozen: None,
        })
    }

    pub fn kind(&self) -> HoldKind {
        match self.hold.action {
            action::STOPPED => HoldKind::Stopped,
            action::RUNNING => HoldKind::Running,
            action::TRACED => HoldKind::Traced,
            action::OVER_LIMIT => HoldKind::OverLimit,
            action::STRANGER => HoldKind::Stranger,
            action::OTHER_NAMESPACE => HoldKind::OtherNamespace,
            action::UNTRACKED => HoldKind::Untracked,
            action::UNIX_SOCKET => HoldKind::UnixSocket,
            _ => HoldKind::Privileged,
        }
    }

    /// Whether the kernel programs found nothing against a splice.
    pub fn may_be_traced(&self) -> bool {
        matches!(self.kind(), HoldKind::Stopped | HoldKind::Running)
    }

    /// Does nothing unless the settings allow it for this kind of hold.
    pub fn kill_for_gate(&self) {
        let is_allowed =
            self.may_be_traced() || matches!(self.kind(), HoldKind::Traced | HoldKind::OverLimit);
        if self.shared.settings.kills_on_failure && is_allowed {
            self.process.signal(Signal::KILL);
        }
    }

    /// Returns how long it was held, if it was.
    pub fn release(self) -> Option<Duration> {
        let since = Some(Duration::from_nanos(self.hold.time)).filter(|_| self.may_be_traced());
        drop(self);
        Some(probe::now().saturating_sub(since?))
    }

    /// Lets it run on unjudged, unless nothing in the scope may.
    pub fn give_up(self, why: NoVerdict) {
        let killed = self.shared.settings.fails_closed && self.may_be_traced();
        if killed {
            self.process.signal(Signal::KILL);
        }
        self.shared.notices.missed(MonitorMiss {
            invocation: Some(procfs::invocation(self.hold.pid)),
            killed,
            ..miss(&self.hold, MonitorMissCause::Escaped, why.to_string())
        });
    }

    /// Whether the error came of its being killed.
    pub fn has_died_of(&self, error: &io::Error) -> bool {
        let patience = if is_gone(error) {
            DEATH_PATIENCE
        } else {
            Duration::ZERO
        };
        self.process.dies_within(patience)
    }

    pub fn explain(&self, error: &io::Error) -> HoldError {
        let cause = if error.get_ref().is_some_and(|it| it.is::<UnsafeChannel>()) {
            HoldErrorCause::UnsafeChannel
        } else if error.kind() == io::ErrorKind::QuotaExceeded {
            HoldErrorCause::OverLimit
        } else if self.has_died_of(error) {
            HoldErrorCause::Ended
        } else if error.raw_os_error() == Some(libc::EPERM)
            && self.frozen.is_none()
            && Status::of(self.hold.tid).is_ok_and(|status| status.tracer != 0)
        {
            HoldErrorCause::Traced
        } else {
            HoldErrorCause::Other
        };
        HoldError {
            cause,
            detail: error.to_string(),
        }
    }

    pub fn freeze(&mut self) -> io::Result<()> {
        if self.frozen.is_some() {
            return Ok(());
        }
        let frozen = Frozen::new(&self.process, self.hold.tid)?;
        // If we die, only a stop keeps it from running on our registers.
        if self.hold.action == action::STOPPED && !frozen.is_group_stop {
            self.process.signal(Signal::STOP);
        }
        self.frozen = Some(frozen);
        SpliceStep::Frozen.reach();
        Ok(())
    }

    /// The holds on this channel, one for each thread that has read from it, oldest first.
    pub fn holds(&self) -> Vec<Hold> {
        self.split_holds().0
    }

    /// Those on this channel, and those on others.
    fn split_holds(&self) -> (Vec<Hold>, Vec<Hold>) {
        let tids = match &self.frozen {
            Some(frozen) => frozen.threads().iter().map(|thread| thread.tid()).collect(),
            None => procfs::threads(self.process.pid()).unwrap_or_default(),
        };
        let table = &self.shared.tables.holds;
        let mut holds = vec![table.get(self.hold.tid).unwrap_or(self.hold)];
        let others = tids.into_iter().filter(|&tid| tid != self.hold.tid);
        holds.extend(others.filter_map(|tid| table.get(tid)));
        holds.sort_by_key(|hold| hold.time);
        holds
            .into_iter()
            .partition(|hold| hold.channel == self.hold.channel)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if !self.may_be_traced() {
            return;
        }
        let (mut ours, mut others) = self.split_holds();
        // We have seen another thread's read only if we froze it. Each hold has an event of its
        // own, and the last one to be handled continues the process.
        if self.frozen.is_none() {
            others.extend(ours.extract_if(.., |hold| hold.tid != self.hold.tid));
        }
        let was_stopped = is_stop(&self.hold) || ours.iter().any(is_stop);
        let continues = was_stopped && !others.iter().any(is_stop);
        // In this order, a crash never leaves a stopped process with no hold to show for it, and
        // a frozen one cannot have a new hold yet.
        if continues {
            resume(&self.process, || self.frozen = None);
            SpliceStep::Continued.reach();
        }
        for hold in &ours {
            self.shared.tables.holds.remove(hold.tid);
        }
        // An engine's client would send the signal on to its container, and complain if that has ended.
        if continues
            && let Some(frozen) = &self.frozen
            && container::is_engine_client(self.hold.pid)
        {
            frozen.discard_sigcont(self.hold.tid);
        }
        self.frozen = None;
        if continues {
            self.shared
                .wrappers
                .watch(&self.process.stat, self.hold.channel);
        }
    }
}

/// Lets go of a hold with no descriptor and no thread, for when we can get neither.
pub(super) fn abandon(shared: &MonitorShared, hold: &Hold, error: &io::Error) {
    if is_stop(hold)
        && !is_gone(error)
        && nix::sys::signal::kill(Pid::from_raw(hold.pid as i32), nix::sys::signal::SIGCONT)
            .is_err()
        && let Ok(process) = Process::open(key_from_kernel(hold.pid, hold.process_start))
    {
        // Other holds wait for this thread. With none to spare, there is no way left.
        let _ = spawn_vital("resume", move || resume(&process, || ()));
    }
    shared.tables.holds.remove(hold.tid);
    if !is_gone(error) {
        shared.notices.missed(miss_of_abandoned(hold, error));
    }
}

fn miss_of_abandoned(hold: &Hold, error: &io::Error) -> MonitorMiss {
    let cause = match error.kind() {
        io::ErrorKind::QuotaExceeded => MonitorMissCause::OverLimit,
        _ => MonitorMissCause::SpliceFailed,
    };
    miss(
        hold,
        cause,
        format!("the daemon could not examine it: {error}"),
    )
}

fn miss(hold: &Hold, cause: MonitorMissCause, detail: String) -> MonitorMiss {
    MonitorMiss {
        cause,
        is_http: hold.traffic == traffic::HTTP,
        process: Some(key_from_kernel(hold.pid, hold.process_start)),
        invocation: None,
        uid: Some(hold.uid),
        killed: false,
        detail,
    }
}

fn is_stop(hold: &Hold) -> bool {
    hold.action == action::STOPPED
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_hold_is_recorded_with_its_own_transport() {
        for (traffic, is_http) in [(traffic::HTTP, true), (traffic::STDIO, false)] {
            let hold = Hold {
                traffic,
                ..Hold::default()
            };
            let miss = miss_of_abandoned(&hold, &io::ErrorKind::QuotaExceeded.into());
            assert_eq!(
                (miss.is_http, miss.cause),
                (is_http, MonitorMissCause::OverLimit)
            );
        }
    }
}
