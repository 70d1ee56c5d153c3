//! Tells the gate which processes have connected to known MCP hosts, and has held hellos dealt with.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mcpfence_ebpf::hosted::{HOLD_FLAG, HostContact};
use mcpfence_ebpf::types::{ChannelId, Event, Hold, WINDOW, traffic};
use mcpfence_link::message::Notice;
use mcpfence_link::process::ProcessFacts;

use crate::capture::dispatch::EventIntake;
use crate::host::facts;
use crate::offers::Role;
use crate::poller::Poller;
use crate::probe::{Contacts, HostedProbe};
use crate::shared::MonitorShared;
use crate::sys::process::key_from_kernel;
use crate::sys::procfs::{self, Stat};

const PAUSE: Duration = Duration::from_millis(100);
/// More than the kernel's ring holds, and few enough that a flood cannot hold up a stop.
const MAX_AT_ONCE: usize = 2048;

/// Begins with the connections that the last daemon's programs were holding, or let through.
pub(crate) fn watch(
    shared: &Arc<MonitorShared>,
    intake: EventIntake,
    left_over: &[HostContact],
) -> Result<Option<Poller>> {
    let Some(contacts) = shared.hosted_probe().and_then(HostedProbe::take_contacts) else {
        return Ok(None);
    };
    let reporter = ContactReporter {
        contacts,
        shared: shared.clone(),
        intake,
    };
    for contact in left_over {
        reporter.report(contact);
    }
    let work = ContactReporter::report_waiting;
    Ok(Some(Poller::start("contacts", reporter, work)?))
}

struct ContactReporter {
    contacts: Contacts,
    shared: Arc<MonitorShared>,
    intake: EventIntake,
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
        if contact.host & HOLD_FLAG != 0 {
            return self.intake.dispatch(event_of(contact));
        }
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

fn event_of(contact: &HostContact) -> Event {
    Event {
        hold: Hold {
            process_start: contact.client.process_start,
            pid: contact.client.pid,
            tid: contact.client.pid,
            uid: contact.client.uid,
            channel: ChannelId::socket(contact.inode),
            args: [contact.socket, 0, 0],
            traffic: traffic::HELLO,
            ..Hold::default()
        },
        window_length: 0,
        window: [0; WINDOW],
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
