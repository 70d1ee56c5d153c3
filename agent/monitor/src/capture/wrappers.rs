//! Continues the wrappers that stop themselves when their child stops, as sudo and su do.

use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::thread::spawn_vital;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::sys::procfs::{Stat, Status, Target, has_thread};

/// Known to do it, also where they give their child other descriptors.
const KNOWN: [&str; 7] = [
    "sudo", "sudo-rs", "su", "runuser", "nsenter", "unshare", "script",
];
/// A wrapper may notice the stop only after it is over, and much later on a busy host.
const WATCHED_FOR: Duration = Duration::from_secs(5);
/// The same, when we are about to exit.
const LINGER: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// A released process, and the wrappers above it.
struct Chain {
    released: Instant,
    next_check: Instant,
    /// From the released process upwards.
    members: Vec<Stat>,
}

impl Chain {
    /// A wrapper passes on its own input. `None` if there is no wrapper in the scope.
    fn above(process: &Stat, input: ChannelId, scope: &Scope) -> Option<Self> {
        let is_wrapper = |above: &Stat| {
            let passes_input = || Target::of(above.id.pid, 0) == Target::Channel(input);
            scope.contains(above.id.pid) && (KNOWN.contains(&&*above.name) || passes_input())
        };
        let wrappers = process.ancestors().take_while(is_wrapper);
        let members: Vec<_> = std::iter::once(process.clone()).chain(wrappers).collect();
        let released = Instant::now();
        if members.len() == 1 {
            return None;
        }
        Some(Self {
            released,
            next_check: released,
            members,
        })
    }

    /// Returns whether to check again.
    fn check(&mut self) -> bool {
        let mut below_is_stopped = true;
        for member in &self.members {
            let is_stopped = Stat::again(member.id).is_ok_and(|now| now.is_stopped());
            // A wrapper passes SIGCONT down, which would end a new hold or undo a user's Ctrl-Z.
            if is_stopped
                && !below_is_stopped
                && !is_ours(member.id.pid)
                && let Ok(wrapper) = Process::open(member.id)
            {
                wrapper.signal(Signal::CONT);
            } else if is_stopped {
                break;
            }
            below_is_stopped = false;
        }
        let age = self.released.elapsed();
        self.next_check = Instant::now() + (age / 2).max(SHORTEST_PAUSE);
        age < WATCHED_FOR
    }
}

/// A server that we hold while its child is confined looks like that child's wrapper.
fn is_ours(pid: u32) -> bool {
    Status::of(pid).is_ok_and(|it| has_thread(std::process::id(), it.tracer))
}

/// A process that has just been continued, and its input.
type Released = (Stat, ChannelId);

/// A thread that watches released processes for a while.
pub struct WrapperWatch {
    watcher: Mutex<Option<(mpsc::Sender<Released>, JoinHandle<()>)>>,
}

impl WrapperWatch {
    pub fn start(scope: Scope) -> io::Result<Self> {
        let (sender, released) = mpsc::channel();
        let thread = spawn_vital("wrappers", move || watch(&released, &scope))?;
        let watcher = Mutex::new(Some((sender, thread)));
        Ok(Self { watcher })
    }

    pub fn watch(&self, released: &Stat, input: ChannelId) {
        if let Some((sender, _)) = &*self.watcher.lock() {
            let _ = sender.send((released.clone(), input));
        }
    }

    /// Returns once the latest release is [`LINGER`] old.
    pub fn finish(&self) {
        if let Some((sender, thread)) = self.watcher.lock().take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn watch(new: &mpsc::Receiver<Released>, scope: &Scope) {
    let mut chains: Vec<Chain> = Vec::new();
    loop {
        let now = Instant::now();
        chains.retain_mut(|chain| chain.next_check > now || chain.check());
        let next = chains.iter().map(|chain| chain.next_check - now).min();
        match new.recv_timeout(next.unwrap_or(Duration::MAX)) {
            Ok((process, input)) => chains.extend(Chain::above(&process, input, scope)),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    while !chains.is_empty() {
        std::thread::sleep(LINGER / 20);
        chains.retain_mut(|chain| chain.check() && chain.released.elapsed() < LINGER);
    }
}
