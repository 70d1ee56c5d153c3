//! A process that the kernel programs have reported. Whatever happens, it is released on drop.

use std::io;
use std::time::Duration;

use mcpfence_ebpf::types::{Hold, action};
use rustix::process::Signal;

use super::Capture;
use super::freeze::Frozen;
use super::step::Step;
use crate::probe;
use crate::sys::process::{Process, id_from_kernel};
use crate::sys::procfs;

pub struct Held<'a> {
    capture: &'a Capture,
    pub process: Process,
    pub hold: Hold,
    pub frozen: Option<Frozen>,
}

impl<'a> Held<'a> {
    /// After an error there is nothing left to release.
    pub fn open(capture: &'a Capture, hold: Hold) -> io::Result<Self> {
        let process = Process::open(id_from_kernel(hold.pid, hold.process_start));
        Ok(Self {
            capture,
            process: process.inspect_err(|error| capture.abandon(&hold, error))?,
            hold,
            frozen: None,
        })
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
        Step::Frozen.reach();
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
        let table = &self.capture.tables.holds;
        let mut holds = vec![table.get(self.hold.tid).unwrap_or(self.hold)];
        let others = tids.into_iter().filter(|&tid| tid != self.hold.tid);
        holds.extend(others.filter_map(|tid| table.get(tid)));
        holds.sort_by_key(|hold| hold.time);
        let is_ours = |hold: &Hold| hold.channel == self.hold.channel;
        holds.into_iter().partition(is_ours)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if !matches!(self.hold.action, action::STOPPED | action::RUNNING) {
            return;
        }
        let (mut ours, mut others) = self.split_holds();
        // We have seen another thread's read only if we froze it. Each hold has an event of its
        // own, and the last one to be handled continues the process.
        if self.frozen.is_none() {
            others.extend(ours.extract_if(.., |hold| hold.tid != self.hold.tid));
        }
        let is_stop = |hold: &Hold| hold.action == action::STOPPED;
        let was_stopped = is_stop(&self.hold) || ours.iter().any(is_stop);
        let continues = was_stopped && !others.iter().any(is_stop);
        // In this order, a crash never leaves a stopped process with no hold to show for it, and
        // a frozen one cannot have a new hold yet.
        if continues {
            self.process.signal(Signal::CONT);
            Step::Continued.reach();
        }
        for hold in &ours {
            self.capture.tables.holds.remove(hold.tid);
        }
        self.frozen = None;
        let length = probe::now().saturating_sub(Duration::from_nanos(self.hold.time));
        self.capture.hold_time.lock().observe(length);
        if continues {
            self.capture
                .mirrors
                .watch(&self.process.stat, self.hold.channel);
        }
    }
}
