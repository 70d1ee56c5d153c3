//! What the daemon takes of the machine.

use std::fs;

use crate::daemon::Daemon;
use crate::process;

/// Processor time, in clock ticks.
#[derive(Debug, Default)]
struct Ticks {
    in_all: u64,
    /// On the threads that many sessions share.
    on_event_loops: u64,
}

impl Daemon {
    /// The processes whose memory, threads and time count as the daemon's.
    fn counted_pids(&self) -> Vec<u32> {
        vec![self.pid(), self.gate_pid()]
    }

    pub fn descriptor_count(&self) -> usize {
        self.counted_pids()
            .into_iter()
            .map(process::descriptor_count)
            .sum()
    }

    /// A field of their status, such as `Threads`, or `VmRSS` in KiB.
    pub fn usage(&self, field: &str) -> u64 {
        let pids = self.counted_pids().into_iter();
        pids.map(|pid| process::status_number(pid, field)).sum()
    }

    /// By how many MiB its resident size rose at most while `action` ran.
    pub fn peak_growth_mib(&self, action: impl FnOnce()) -> u64 {
        for pid in self.counted_pids() {
            // This starts `VmHWM` again from the present size.
            fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
        }
        let before = self.usage("VmRSS");
        action();
        self.usage("VmHWM").saturating_sub(before) >> 10
    }

    /// Repeats `round` until the daemon has spent enough time on it to tell where. Most of that
    /// must have been on workers. This is a share, so it holds at any speed.
    #[track_caller]
    pub fn assert_done_by_workers(&self, mut round: impl FnMut(usize)) {
        const ENOUGH_TICKS: u64 = 100;
        let before = self.ticks();
        for count in 0.. {
            round(count);
            let now = self.ticks();
            let in_all = now.in_all - before.in_all;
            let on_loops = now.on_event_loops - before.on_event_loops;
            if in_all >= ENOUGH_TICKS {
                return assert!(
                    2 * on_loops < in_all,
                    "{on_loops} of {in_all} ticks were spent on an event loop"
                );
            }
        }
    }

    fn ticks(&self) -> Ticks {
        let mut ticks = Ticks::default();
        for pid in self.counted_pids() {
            ticks.in_all += ticks_in(&fs::read_to_string(format!("/proc/{pid}/stat")).unwrap());
            for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
                // A worker may have ended meanwhile.
                let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
                let is_main = thread.file_name() == *pid.to_string();
                if is_main || stat.contains("(relay)") {
                    ticks.on_event_loops += ticks_in(&stat);
                }
            }
        }
        ticks
    }
}

/// `utime` and `stime`, from the text of a `stat` file.
fn ticks_in(stat: &str) -> u64 {
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let times = after_name.split(' ').skip(11).take(2);
    times.map(|time| time.parse::<u64>().unwrap()).sum()
}
