//! Loads the programs that notice TLS connections to known hosts, and keeps their table.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya::maps::{HashMap, IterableMap, Map, MapData, RingBuf};
use aya::programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, RawTracePoint};
use mcpfence_ebpf::hosted::{HOLD_FLAG, HostContact, Opening, name_hash, phase};
use parking_lot::Mutex;

use super::load::{Probe, attachment_numbers, copies_of};
use super::object::{find, rejection, take_map};
use super::tables::{BPF_NOEXIST, fd_of};
use crate::settings::MonitorSettings;
use crate::sys::Plain;

const PACKET_HOOK: &str = "on_packet_out";
const STATE_HOOK: &str = "on_connection_state";
const BPF_EXIST: u64 = 2;

type Openings = HashMap<MapData, u64, Plain<Opening>>;

pub(crate) struct HostedProbe {
    openings: Mutex<Openings>,
    contacts: Mutex<Option<Contacts>>,
    attachments: Vec<RawFd>,
    /// The values in the kernel's table of hosts, by the hash of the name.
    hosts: std::collections::HashMap<u64, u32>,
}

/// The kernel's reports. Each names its host by the index in the list of known hosts.
pub(crate) struct Contacts(RingBuf<MapData>);

impl HostedProbe {
    /// Names the layout of the table of openings. Raise the number when a field changes its meaning.
    pub const LAYOUT: [usize; 2] = [1, size_of::<Opening>()];

    /// The programs stay attached as long as `probe` does.
    pub fn attach(probe: &Probe, settings: &MonitorSettings) -> Result<Self> {
        let ebpf = &mut *probe.ebpf.lock();
        let mut table: HashMap<_, u64, u32> = take_map(ebpf, "HOSTS")?.try_into()?;
        let mut hosts = std::collections::HashMap::new();
        for (mut value, host) in (0..).zip(&settings.known_hosts) {
            if settings.held_hosts.contains(host) {
                value |= HOLD_FLAG;
            }
            table.insert(name_hash(host), value, 0)?;
            hosts.insert(name_hash(host), value);
        }

        let earlier = attachment_numbers()?;
        let program: &mut CgroupSkb = find(ebpf, PACKET_HOOK)?.try_into()?;
        program
            .load()
            .map_err(|error| rejection(PACKET_HOOK, &error))?;
        let egress = CgroupSkbAttachType::Egress;
        program
            .attach(settings.scope.open()?, egress, CgroupAttachMode::default())
            .context("cannot attach to the cgroup's outgoing packets")?;

        let program: &mut RawTracePoint = find(ebpf, STATE_HOOK)?.try_into()?;
        program
            .load()
            .map_err(|error| rejection(STATE_HOOK, &error))?;
        program.attach("inet_sock_set_state")?;
        let mut attachments = attachment_numbers()?;
        attachments.retain(|fd| !earlier.contains(fd));
        Ok(Self {
            openings: Mutex::new(take_map(ebpf, "OPENINGS")?.try_into()?),
            contacts: Mutex::new(Some(Contacts(take_map(ebpf, "CONTACTS")?.try_into()?))),
            attachments,
            hosts,
        })
    }

    /// Only the first call gets them.
    pub fn take_contacts(&self) -> Option<Contacts> {
        self.contacts.lock().take()
    }

    /// `None` once that socket has closed, or has been dealt with.
    pub fn held(&self, socket: u64, inode: u64) -> Option<Opening> {
        let opening = self.openings.lock().get(&socket, 0).ok()?.0;
        Some(opening).filter(|it| it.phase == phase::HELD && it.contact.inode == inode)
    }

    /// Whether a connection to a known host that is not held is open.
    pub fn has_seen_connection(&self) -> bool {
        let openings = self.openings.lock();
        let mut all = openings.iter().flatten();
        all.any(|(_, Plain(opening))| opening.phase == phase::SEEN)
    }

    /// Its packets leave from now on.
    pub fn release(&self, contact: &HostContact) {
        if self.held(contact.socket, contact.inode).is_some() {
            let _ = self.openings.lock().remove(&contact.socket);
        }
    }

    /// Has the kernel report it again, when TCP next tries to send.
    pub fn put_off(&self, socket: u64, inode: u64) {
        if let Some(mut opening) = self.held(socket, inode) {
            opening.is_reported = 0;
            let _ = self
                .openings
                .lock()
                .insert(socket, Plain(opening), BPF_EXIST);
        }
    }

    /// The table of openings, and then what keeps the programs attached.
    pub fn to_fds(&self) -> io::Result<Vec<OwnedFd>> {
        let mut fds = vec![fd_of(self.openings.lock().map())?];
        fds.extend(copies_of(&self.attachments)?);
        Ok(fds)
    }

    /// Follows the connections in the last daemon's table, and returns those that are to be held.
    pub fn take_over(&self, table: OwnedFd) -> Result<Vec<HostContact>> {
        let old = Openings::try_from(Map::HashMap(MapData::from_fd(table)?))?;
        let mut held = Vec::new();
        for (socket, Plain(mut opening)) in old.iter().flatten() {
            if opening.phase == phase::SEEN {
                opening.has_escaped = 1;
            }
            if matches!(opening.phase, phase::HELD | phase::SEEN) {
                // The lists may have changed.
                let Some(&host) = self.hosts.get(&opening.reader.hash) else {
                    continue;
                };
                opening.contact.host = host;
                if host & HOLD_FLAG == 0 {
                    opening.phase = phase::SEEN;
                } else {
                    opening.phase = phase::HELD;
                    opening.is_reported = 1;
                    held.push(opening.contact);
                }
            }
            let _ = self
                .openings
                .lock()
                .insert(socket, Plain(opening), BPF_NOEXIST);
        }
        Ok(held)
    }
}

impl Contacts {
    pub fn take(&mut self) -> Option<HostContact> {
        Plain::from_bytes(&self.0.next()?)
    }
}

impl AsFd for Contacts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
