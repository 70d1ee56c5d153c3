//! The daemon's size, with no session and with many idle ones.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::daemon::Daemon;
use crate::figure::{Bound, Figure};
use crate::lab::Contender::Mcpfence;
use crate::lab::Lab;
use crate::stdio::{SMALL, Session};

const SESSIONS: usize = 2000;
/// For the threads that did the splices to end, and their memory to be returned.
const SETTLE: Duration = Duration::from_secs(6);

pub fn idle(lab: &Lab) -> Result<Vec<Figure>> {
    let daemon = Daemon::start(lab)?;
    thread::sleep(SETTLE);
    let (size, threads) = (daemon.status("VmRSS")?, daemon.status("Threads")?);
    let kernel = daemon.kernel_memory()?;

    let used_once = |_| {
        // Keeps us under the cap on holds a second.
        thread::sleep(Duration::from_millis(5));
        let mut session = Session::open(lab, Mcpfence)?;
        session.call(SMALL)?;
        Ok(session)
    };
    let _sessions = (0..SESSIONS).map(used_once).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLE);
    let each = (daemon.status("VmRSS")? - size) / SESSIONS as f64;
    let new_threads = daemon.status("Threads")? - threads;

    Ok(vec![
        Figure::single(
            "Resident memory, idle",
            size / 1024.0,
            "MiB",
            Bound::Under(25.0),
        )
        .judge("and", kernel / 1024.0, " MiB of eBPF maps", Bound::None),
        Figure::single(
            "Memory for each of 2,000 idle sessions",
            each,
            "KiB",
            Bound::Under(64.0),
        )
        .judge(
            "",
            new_threads,
            " more thread in all, for their user",
            Bound::AtMost(1.0),
        ),
    ])
}
