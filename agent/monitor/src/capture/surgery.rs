//! Replaces a frozen process's channels, so that it ends up with all the new ones or all the old.
//!
//! Until the commit, nothing is changed that closing a few descriptors would not undo. After it,
//! the only way is forward. The undo log says which, so anyone can finish the job.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mcpfence_ebpf::types::{ChannelId, Hold, action};
use rustix::fs::OFlags;

use super::freeze::Frozen;
use super::inject::{Borrowed, Injector};
use super::inspect::{Alias, Descriptors, Uses, channel_id};
use super::plan::{self, InjectedCall};
use super::rewind::Fix;
use super::step::SpliceStep;
use super::undo_log::{self, UndoEntry, UndoLog};
use crate::sys::process::{Memory, Process};
use crate::sys::procfs::{self, Stat, Status};
use crate::sys::ptrace::is_gone;
use mcpfence_link::channel::{Channel, Direction};

/// Two channels, and for each an end opened a second time.
const MAX_NEW_DESCRIPTORS: usize = 6;
const REST_PATIENCE: Duration = Duration::from_secs(10);

/// A frozen process.
#[derive(Clone, Copy)]
pub struct Patient<'a> {
    pub process: &'a Process,
    pub frozen: &'a Frozen,
    pub memory: &'a Memory,
}

/// A channel that will take an old one's place.
pub struct Replacement {
    /// Our end. It may be anything until [`Channel::new`] has checked it.
    pub ours: OwnedFd,
    pub theirs: ChannelId,
}

/// Undone if dropped before its commit.
pub struct Surgery<'a> {
    patient: Patient<'a>,
    injector: Injector<'a>,
    undo_log: Option<UndoLog>,
    entry: UndoEntry,
    swaps: Vec<InjectedCall>,
    made: Vec<RawFd>,
    highest_fd: RawFd,
    /// The process's own, while ours are in force.
    limits: Option<(u64, u64)>,
    is_finished: bool,
}

impl<'a> Surgery<'a> {
    pub fn begin(
        patient: Patient<'a>,
        hold: &Hold,
        descriptors: &Descriptors,
        runtime_dir: &Path,
        session_file: Option<PathBuf>,
    ) -> io::Result<Self> {
        let threads = patient.frozen.threads();
        let any_thread = |error| threads.first().copied().ok_or(error);
        let thread = patient.frozen.thread(hold.tid).or_else(any_thread)?;
        let borrowed = Borrowed::new(thread, patient.memory, hold.pc)?;
        let next: Vec<_> = descriptors.unused().take(MAX_NEW_DESCRIPTORS).collect();
        let all = next.iter().chain(descriptors.open.iter().map(|(fd, _)| fd));
        let highest_fd = all.copied().max().unwrap_or(0);
        let entry = UndoEntry {
            version: undo_log::VERSION,
            process: patient.process.id(),
            borrowed: borrowed.clone(),
            committed: false,
            session_file,
            calls: plan::close(next),
            fixes: Vec::new(),
        };
        let injector = Injector::new(thread, patient.memory, borrowed)?;
        if hold.action != action::STOPPED {
            injector.kill_if_we_die()?;
        }
        let mut undo_log = UndoLog::create(runtime_dir, patient.process.pid()).ok();
        note(&mut undo_log, &entry, &injector)?;
        injector.block_signals()?;
        SpliceStep::Journaled.reach();
        Ok(Self {
            patient,
            injector,
            undo_log,
            entry,
            swaps: Vec::new(),
            made: Vec::new(),
            highest_fd,
            limits: None,
            is_finished: false,
        })
    }

    /// Has the process make a pipe for a pipe, or a Unix socket pair for a socket.
    pub fn replace(&mut self, uses: &Uses) -> io::Result<Replacement> {
        let [reader, writer] = self.make_channel(uses.channel.is_socket())?;
        let (theirs, ours) = match uses.direction {
            Direction::Read => (reader, writer),
            Direction::Write => (writer, reader),
        };
        let blocking = |alias: &Alias| alias.flags & OFlags::NONBLOCK;
        let main = uses.aliases.first().map_or(OFlags::empty(), blocking);
        let shared = self.patient.process.copy_descriptor(theirs)?;
        let checked = Channel::new(shared.try_clone()?, uses.direction)?;
        rustix::fs::fcntl_setfl(&shared, main)?;

        // Aliases that differ in blocking were opened separately. Without /proc they must share.
        let mut other = theirs;
        if let Some(flag) = uses.aliases.iter().map(blocking).find(|&flag| flag != main) {
            let flags = uses.direction.mode() | flag | OFlags::CLOEXEC;
            if let Ok(reopened) = self.injector.reopen(theirs, flags.bits()) {
                self.made.push(reopened);
                other = reopened;
            }
        }
        let source = |alias: &Alias| {
            if blocking(alias) == main {
                theirs
            } else {
                other
            }
        };
        self.swaps.extend(plan::swap(uses, source));
        Ok(Replacement {
            ours: self.patient.process.copy_descriptor(ours)?,
            theirs: channel_id(&checked),
        })
    }

    /// After an error here nothing has changed. Call [`Self::finish`] otherwise.
    pub fn commit(&mut self, fixes: Vec<Fix>) -> io::Result<()> {
        let closes = plan::close(self.made.iter().copied());
        let entry = UndoEntry {
            committed: true,
            calls: [std::mem::take(&mut self.swaps), closes].concat(),
            fixes,
            ..self.entry.clone()
        };
        note(&mut self.undo_log, &entry, &self.injector)?;
        self.entry = entry;
        SpliceStep::Committed.reach();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.complete()
    }

    fn make_channel(&mut self, is_socket: bool) -> io::Result<[RawFd; 2]> {
        let make = if is_socket {
            Injector::socket_pair
        } else {
            Injector::pipe
        };
        let mut made = make(&self.injector);
        if made.as_ref().err().and_then(io::Error::raw_os_error) == Some(libc::EMFILE) {
            self.lift_limits()?;
            made = make(&self.injector);
        }
        made.inspect(|ends| self.made.extend(ends))
    }

    fn lift_limits(&mut self) -> io::Result<()> {
        let process = self.patient.process;
        let (soft, hard) = procfs::descriptor_limits(process.pid())?;
        let needed = self.highest_fd as u64 + 1;
        let lifted = process.set_descriptor_limits((soft.max(needed), hard.max(needed)));
        lifted.map_err(|error| {
            io::Error::other(format!(
                "it is at its descriptor limit, and lifting that takes CAP_SYS_RESOURCE: {error}"
            ))
        })?;
        self.limits.get_or_insert((soft, hard));
        Ok(())
    }

    fn complete(&mut self) -> io::Result<()> {
        self.is_finished = true;
        let result = carry_out(self.patient, &self.injector, &self.entry, false);
        if let Some(limits) = self.limits {
            let _ = self.patient.process.set_descriptor_limits(limits);
        }
        result
    }
}

impl Drop for Surgery<'_> {
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        if !self.entry.committed {
            self.entry.calls = plan::close(self.made.iter().copied());
        }
        if let Some(error) = self.complete().err().filter(|error| !is_gone(error)) {
            let pid = self.patient.process.pid();
            tracing::error!("cannot restore process {pid}: {error}");
        }
    }
}

/// A full disk must not let servers by ungoverned, so we then go on with no undo log.
pub(super) fn note(
    undo_log: &mut Option<UndoLog>,
    entry: &UndoEntry,
    injector: &Injector<'_>,
) -> io::Result<()> {
    if undo_log.as_mut().is_none_or(|it| it.write(entry).is_err()) {
        injector.kill_if_we_die()?;
        *undo_log = None;
    }
    Ok(())
}

/// Finishes what a dead daemon began. The process stays stopped.
pub fn resume(process: &Process, entry: &UndoEntry) -> io::Result<()> {
    let is_stopped = comes_to_rest(process, entry.borrowed.tid);
    let frozen = Frozen::new(process, entry.borrowed.tid)?;
    let thread = frozen.thread(entry.borrowed.tid)?;
    if !is_stopped || !entry.borrowed.is_unmoved(thread)? {
        entry.borrowed.restore_signal_mask(thread)?;
        return Err(io::Error::other("it has run since the splice began"));
    }
    let memory = Memory::of(thread.tid())?;
    let injector = Injector::new(thread, &memory, entry.borrowed.clone())?;
    injector.block_signals()?;
    let patient = Patient {
        process,
        frozen: &frozen,
        memory: &memory,
    };
    carry_out(patient, &injector, entry, true)
}

/// A dying daemon closes its descriptors before its threads let go of their tracees, and a thread
/// that was making one of our calls stops only once it is scheduled again.
fn comes_to_rest(process: &Process, tid: u32) -> bool {
    let is_free = |tid| !Status::of(tid).is_ok_and(|status| status.tracer != 0);
    let deadline = Instant::now() + REST_PATIENCE;
    loop {
        let threads = procfs::threads(process.pid()).unwrap_or_default();
        if threads.into_iter().all(is_free) && Stat::of(tid).is_ok_and(|it| it.is_stopped()) {
            return true;
        }
        if Instant::now() >= deadline || process.ends_within(Duration::from_millis(5)) {
            return false;
        }
    }
}

/// Goes on to the end whatever fails, and returns the first failure.
fn carry_out(
    patient: Patient<'_>,
    injector: &Injector<'_>,
    entry: &UndoEntry,
    is_rerun: bool,
) -> io::Result<()> {
    let is_first_swap = entry.committed && !is_rerun;
    let mut result = Ok(());
    for run in entry.calls.chunk_by(plan::are_adjacent_closes) {
        let call = run[0];
        // Each call takes two stops.
        let made = match *run {
            [
                InjectedCall::Close { fd: first },
                ..,
                InjectedCall::Close { fd: last },
            ] => injector.close_range(first, last),
            _ => injector.make(call),
        };
        match made {
            Err(error) if !call.was_done(&error, is_rerun) => result = result.and(Err(error)),
            _ if is_first_swap && matches!(call, InjectedCall::Duplicate { .. }) => {
                SpliceStep::Swapping.reach()
            }
            _ => {}
        }
    }
    if is_first_swap {
        SpliceStep::Swapped.reach();
    }
    result = result.and(injector.restore());
    for fix in &entry.fixes {
        result = result.and(fix.apply(patient.frozen, patient.memory));
    }
    if is_first_swap {
        SpliceStep::Rewound.reach();
    }
    result
}
