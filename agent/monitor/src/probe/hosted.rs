//! Loads the programs that notice TLS connections to known hosts.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, RingBuf};
use aya::programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, RawTracePoint};
use mcpfence_ebpf::hosted::{HostContact, name_hash};

use super::load::Probe;
use super::object::{find, rejection, take_map};
use crate::sys::Plain;
use crate::sys::cgroup::Scope;

const PACKET_HOOK: &str = "on_packet_out";
const STATE_HOOK: &str = "on_connection_state";

/// The kernel's reports. Each names its host by the index in the list that was given.
pub(crate) struct Contacts(RingBuf<MapData>);

impl Contacts {
    /// The programs stay attached as long as `probe` does.
    pub fn attach(probe: &Probe, scope: &Scope, hosts: &[String]) -> Result<Self> {
        let ebpf = &mut *probe.ebpf.lock();
        let mut table: HashMap<_, u64, u32> = take_map(ebpf, "HOSTS")?.try_into()?;
        for (index, host) in (0..).zip(hosts) {
            table.insert(name_hash(host), index, 0)?;
        }
        let ring = take_map(ebpf, "CONTACTS")?.try_into()?;

        let program: &mut CgroupSkb = find(ebpf, PACKET_HOOK)?.try_into()?;
        program
            .load()
            .map_err(|error| rejection(PACKET_HOOK, &error))?;
        let egress = CgroupSkbAttachType::Egress;
        program
            .attach(scope.open()?, egress, CgroupAttachMode::default())
            .context("cannot attach to the cgroup's outgoing packets")?;

        let program: &mut RawTracePoint = find(ebpf, STATE_HOOK)?.try_into()?;
        program
            .load()
            .map_err(|error| rejection(STATE_HOOK, &error))?;
        program.attach("inet_sock_set_state")?;
        Ok(Self(ring))
    }

    pub fn take(&mut self) -> Option<HostContact> {
        Plain::from_bytes(&self.0.next()?)
    }
}

impl AsFd for Contacts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
