//! Whether the export keeps up with the most calls that the daemon can carry.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use mcpfence_tests::collector::collect;

use crate::daemon::Daemon;
use crate::figure::{Bound, Figure, Reading};
use crate::lab::Contender::Mcpfence;
use crate::lab::{Lab, retry, time};
use crate::stdio::{SMALL, Session};

const SESSIONS: usize = 64;
const LAPS: usize = 1000;

pub fn under_load(lab: &Lab) -> Result<Vec<Figure>> {
    let calls = (SESSIONS * LAPS) as f64;
    let without = {
        let _daemon = Daemon::start(lab)?;
        let mut sessions = open(lab)?;
        calls / time(|| load(&mut sessions))?
    };

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let config = format!("[export]\notlp_url = 'http://{}'", listener.local_addr()?);
    lab.daemon_config.replace(config);
    let arrived = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&arrived);
    collect(listener, move |post| {
        let calls =
            memchr::memmem::find_iter(post.body.as_bytes(), r#""eventName":"mcpfence.call""#);
        counted.fetch_add(calls.count(), Ordering::Relaxed);
        ("200 OK", "{}")
    });
    let daemon = Daemon::start(lab)?;
    let mut sessions = open(lab)?;
    let mut rates = Vec::new();
    let mut peaks = Vec::new();
    for _ in 0..4 {
        rates.push(calls / time(|| load(&mut sessions))?);
        peaks.push(daemon.status("VmHWM")? / 1024.0);
    }
    let lag = time(|| {
        retry(|| {
            let all = SESSIONS * (1 + rates.len() * LAPS);
            ensure!(arrived.load(Ordering::Relaxed) >= all, "calls are missing");
            Ok(())
        })
    })?;

    let readings = [
        Reading::median(Mcpfence.name(), &rates),
        Reading::median("without", &[without]),
    ];
    let figure = Figure::new("stdio, 64 sessions, with export", "calls/s", readings);
    Ok(vec![
        figure
            .judge("the last arrives after", lag, " s", Bound::Under(2.0))
            .judge(
                "memory grows by",
                peaks[3] - peaks[0],
                " MiB",
                Bound::Under(4.0),
            ),
    ])
}

fn open(lab: &Lab) -> Result<Vec<Session>> {
    (0..SESSIONS)
        .map(|_| Session::open(lab, Mcpfence))
        .collect()
}

fn load(sessions: &mut [Session]) -> Result<()> {
    for _ in 0..LAPS {
        sessions
            .iter_mut()
            .try_for_each(|it| it.send("read_file", SMALL))?;
        sessions.iter_mut().try_for_each(|it| it.receive(SMALL))?;
    }
    Ok(())
}
