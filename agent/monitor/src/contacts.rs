//! Tells the gate which processes have connected to known MCP hosts.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mcpfence_ebpf::hosted::HostContact;
use mcpfence_link::message::Notice;
use mcpfence_link::process::ProcessFacts;

use crate::host::facts;
use crate::offers::Role;
use crate::poller::Poller;
use crate::probe::{Contacts, Probe};
use crate::shared::MonitorShared;
use crate::sys::process::key_from_kernel;
use crate::sys::procfs::{self, Stat};

const PAUSE: Duration = Duration::from_millis(100);
/// More than the kernel's ring holds, and few enough that a flood cannot hold up a stop.
const MAX_AT_ONCE: usize = 2048;

/// A failure becomes a warning in the status: local servers are governed all the same.
pub(crate) fn watch(probe: &Probe, shared: &Arc<MonitorShared>) -> Option<Poller> {
    if shared.settings.known_hosts.is_empty() {
        return None;
    }
    match try_to_watch(probe, shared.clone()) {
        Ok(poller) => Some(poller),
        Err(error) => {
            tracing::warn!("connections to hosted servers are not seen: {error:#}");
            shared.hosted_error.get_or_init(|| format!("{error:#}"));
            None
        }
    }
}

fn try_to_watch(probe: &Probe, shared: Arc<MonitorShared>) -> Result<Poller> {
    let contacts = Contacts::attach(probe, &shared.settings.scope, &shared.settings.known_hosts)?;
    let reporter = ContactReporter { contacts, shared };
    let work = ContactReporter::report_waiting;
    Ok(Poller::start("contacts", reporter, work)?)
}

struct ContactReporter {
    contacts: Contacts,
    shared: Arc<MonitorShared>,
}

impl ContactReporter {
    fn report_waiting(&mut self) {
        for _ in 0..MAX_AT_ONCE {
            // While the gate is behind, reports wait in the kernel and leave its queue to holds.
            if !self.shared.notices.has_room_within(PAUSE) {
                return;
            }
            match self.contacts.take() {
                Some(contact) => self.report(&contact),
                None => return,
            }
        }
    }

    fn report(&self, contact: &HostContact) {
        let shared = &*self.shared;
        let Some(host) = shared.settings.known_hosts.get(contact.host as usize) else {
            return;
        };
        let key = key_from_kernel(contact.client.pid, contact.client.process_start);
        let mut client = match Stat::again(key) {
            Ok(process) if !process.is_dead() => facts::offer(shared, &process, Role::Client),
            _ => ProcessFacts {
                key,
                name: procfs::zero_terminated(&contact.name).swap_remove(0),
                ..ProcessFacts::default()
            },
        };
        client.uid = Some(contact.client.uid);
        let notice = Notice::Contacted {
            client: Box::new(client),
            host: host.clone(),
        };
        shared.notices.send(notice, Vec::new());
    }
}

impl AsFd for ContactReporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.contacts.as_fd()
    }
}

/// Under `run`, the command's last connection may be only a moment old.
impl Drop for ContactReporter {
    fn drop(&mut self) {
        self.report_waiting();
    }
}
