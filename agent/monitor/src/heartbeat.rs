//! Renews the lease on the gate's beat, and reports what the kernel programs have lost.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mcpfence_link::message::{LEASE, Losses, MonitorMiss, MonitorMissCause, Notice};
use parking_lot::Mutex;

use crate::notices::Notices;
use crate::probe::Tables;
use crate::settings::MonitorSettings;

pub(crate) struct Heartbeat {
    tables: Arc<Tables>,
    notices: Arc<Notices>,
    term: Duration,
    /// `None` before the lease begins, and once it is left to run out.
    renewed: Mutex<Option<SystemTime>>,
    losses: Mutex<Losses>,
    /// `None` if no hello is held, so that a lost connection is no miss.
    lost_contacts: Option<Mutex<u64>>,
}

impl Heartbeat {
    pub fn new(tables: Arc<Tables>, notices: Arc<Notices>, settings: &MonitorSettings) -> Self {
        let holds_hellos = !settings.held_hosts.is_empty();
        Self {
            tables,
            notices,
            term: if settings.fails_closed {
                Duration::MAX
            } else {
                LEASE
            },
            renewed: Mutex::default(),
            losses: Mutex::default(),
            lost_contacts: holds_hellos.then(Mutex::default),
        }
    }

    /// From now on the kernel programs hold processes.
    pub fn begin_lease(&self) {
        let mut renewed = self.renewed.lock();
        self.tables.lease.set(self.term);
        *renewed = Some(SystemTime::now());
    }

    pub fn stop_renewing(&self) {
        *self.renewed.lock() = None;
    }

    pub fn beat(&self) {
        self.renew();
        self.report_losses();
    }

    fn renew(&self) {
        let mut renewed = self.renewed.lock();
        let Some(since) = *renewed else {
            return;
        };
        let has_lapsed = self.tables.lease.has_lapsed();
        self.tables.lease.set(self.term);
        *renewed = Some(SystemTime::now());
        if has_lapsed {
            tracing::warn!("the daemon stalled, and new servers started ungoverned meanwhile");
            self.notices.send(Notice::Stalled { since }, Vec::new());
        }
    }

    fn report_losses(&self) {
        let now = self.tables.losses();
        let before = std::mem::replace(&mut *self.losses.lock(), now);
        self.report_loss(now.holds, before.holds, "reads found no room to be held");
        self.report_loss(
            now.watches,
            before.watches,
            "processes found no room to be watched",
        );
        self.report_loss(
            now.skipped,
            before.skipped,
            "system calls were not shown to our hook",
        );
        if let Some(lost) = &self.lost_contacts {
            let now = self.tables.lost_contacts();
            let before = std::mem::replace(&mut *lost.lock(), now);
            self.report_loss(now, before, "connections found no room to be followed");
        }
    }

    fn report_loss(&self, now: u64, before: u64, what: &str) {
        if now > before {
            self.notices.missed(MonitorMiss {
                cause: MonitorMissCause::EventLost,
                is_http: false,
                process: None,
                invocation: None,
                uid: None,
                killed: false,
                detail: format!("{} {what}", now - before),
            });
        }
    }
}
