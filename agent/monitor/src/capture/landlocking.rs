//! Has every thread of a frozen process restrict itself with Landlock.
//!
//! One thread is borrowed at a time, and the undo log names that one. Whoever comes after us gives
//! it back and closes the rulesets. Threads that were restricted by then stay so.

use std::io;
use std::os::fd::{AsFd, RawFd};
use std::path::Path;

use super::inject::{Borrowed, Injector};
use super::inspect::Descriptors;
use super::plan;
use super::step::ConfineStep;
use super::surgery::{self, Patient};
use super::undo_log::{self, UndoEntry, UndoLog};
use crate::confine::{OpenLayers, Ruleset};
use crate::sys::procfs::Stat;
use crate::sys::ptrace::Tracee;

/// Dropping it removes the undo log.
pub(super) struct Landlocking<'a> {
    patient: Patient<'a>,
    threads: Vec<Tracee>,
    /// An address to which a system call has returned.
    after_call: u64,
    undo_log: Option<UndoLog>,
    /// The numbers that the rulesets will get.
    descriptors: Vec<RawFd>,
}

impl<'a> Landlocking<'a> {
    /// Changes nothing yet. From here on, whoever comes after us continues the process.
    pub fn begin(
        patient: Patient<'a>,
        after_call: u64,
        layers: &OpenLayers,
        runtime_dir: &Path,
    ) -> io::Result<Self> {
        let mut threads = Vec::new();
        for &thread in patient.frozen.threads() {
            match Stat::of(thread.tid()) {
                Ok(stat) if stat.is_io_worker() => {
                    return Err(io::Error::other(
                        "it has io_uring threads, which Landlock cannot be put on",
                    ));
                }
                Ok(stat) if stat.is_dead() => {}
                // A thread that is seized cannot vanish, so none may be passed over on an error.
                other => threads.push(other.and(Ok(thread))?),
            }
        }
        let first = *threads.first().ok_or(rustix::io::Errno::SRCH)?;
        let pid = patient.process.pid();
        let unused = Descriptors::of(first.tid())?;
        let mut begun = Self {
            patient,
            threads,
            after_call,
            undo_log: UndoLog::create(runtime_dir, pid).ok(),
            descriptors: unused.unused().take(layers.rulesets().count()).collect(),
        };
        begun.note(first, true)?;
        ConfineStep::Noted.reach();
        Ok(begun)
    }

    /// `is_stopped` says that a signal keeps the process from running if we die.
    pub fn restrict(&mut self, layers: &OpenLayers, is_stopped: bool) -> io::Result<()> {
        let threads = self.threads.clone();
        let mut rulesets = Vec::new();
        let mut result = Ok(());
        for (index, &thread) in threads.iter().enumerate() {
            let injector = self.note(thread, is_stopped)?;
            injector.block_signals()?;
            ConfineStep::Borrowed.reach();
            if index == 0 {
                let mut wanted = layers.rulesets();
                result = wanted.try_for_each(|it| self.make_ruleset(&injector, &it, &mut rulesets));
                ConfineStep::Ruleset.reach();
            }
            result = result.and_then(|()| restrict_thread(&injector, &rulesets));
            ConfineStep::Thread.reach();
            if result.is_err() || index + 1 == threads.len() {
                for close in plan::close(std::mem::take(&mut rulesets)) {
                    result = result.and(injector.make(close));
                }
            }
            result.and(injector.restore())?;
            result = Ok(());
            ConfineStep::Restored.reach();
        }
        ConfineStep::All.reach();
        Ok(())
    }

    pub fn into_undo_log(self) -> Option<UndoLog> {
        self.undo_log
    }

    /// Says in the undo log how to give this thread back.
    fn note(&mut self, thread: Tracee, is_stopped: bool) -> io::Result<Injector<'a>> {
        let borrowed = Borrowed::new(thread, self.patient.memory, self.after_call)?;
        let entry = UndoEntry {
            version: undo_log::VERSION,
            process: self.patient.process.id(),
            borrowed: borrowed.clone(),
            committed: false,
            session_file: None,
            calls: plan::close(self.descriptors.iter().copied()),
            fixes: Vec::new(),
        };
        let injector = Injector::new(thread, self.patient.memory, borrowed)?;
        if !is_stopped {
            injector.kill_if_we_die()?;
        }
        surgery::note(&mut self.undo_log, &entry, &injector)?;
        Ok(injector)
    }

    fn make_ruleset(
        &self,
        injector: &Injector<'_>,
        wanted: &Ruleset<'_>,
        made: &mut Vec<RawFd>,
    ) -> io::Result<()> {
        let theirs = injector.create_ruleset(wanted.landlock.handled())?;
        made.push(theirs);
        wanted.add_to(self.patient.process.copy_descriptor(theirs)?.as_fd())
    }
}

fn restrict_thread(injector: &Injector<'_>, rulesets: &[RawFd]) -> io::Result<()> {
    injector.forbid_new_privileges()?;
    for &ruleset in rulesets {
        injector
            .restrict(ruleset)
            .map_err(|error| match error.raw_os_error() {
                Some(libc::E2BIG) => {
                    io::Error::other("it has Landlock's 16 layers already; restart it")
                }
                _ => error,
            })?;
    }
    Ok(())
}
