//! The kernel's tables of servers' process trees, and the hooks that limit where those connect.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use aya::programs::{CgroupAttachMode, CgroupSock, CgroupSockAddr};
use mcpfence_ebpf::http::Endpoint;
use mcpfence_ebpf::tree::{self, MAX_NESTING, MAX_RULES, Member, NetworkLimit};
use mcpfence_link::confine::{MAX_NETWORK_RULES, NetworkRule};
use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;

use super::load::Probe;
use super::object::{find, rejection, take_map};
use crate::sys::Plain;
use crate::sys::cgroup::Scope;

const ADDRESS_HOOKS: [&str; 4] = ["on_connect_v4", "on_connect_v6", "on_send_v4", "on_send_v6"];
const SOCKET_HOOK: &str = "on_socket_made";
/// The kernel's `PID_MAX_LIMIT` takes this many.
const PID_BITS: u32 = 22;
const SWEEPS_TO_FORGET: u8 = 3;
const _: () = assert!(MAX_NETWORK_RULES == MAX_RULES);

pub(crate) struct Trees {
    tables: Mutex<TreeTables>,
    /// Why the hooks are not attached, if they are not.
    hook_error: Option<String>,
}

struct TreeTables {
    members: HashMap<MapData, u32, Plain<Member>>,
    limits: HashMap<MapData, u64, Plain<NetworkLimit>>,
    /// For how many sweeps in a row each limit has seemed unused.
    unused: BTreeMap<u64, u8>,
}

/// A tree is known by its server.
fn tree_of(server: ProcessKey) -> u64 {
    server.start << PID_BITS | u64::from(server.pid)
}

pub(super) fn server_of(tree: u64) -> ProcessKey {
    ProcessKey {
        pid: (tree & ((1 << PID_BITS) - 1)) as u32,
        start: tree >> PID_BITS,
    }
}

impl Trees {
    /// Without the hooks, servers are governed all the same.
    pub fn attach(probe: &Probe, scope: &Scope) -> Result<Self> {
        let ebpf = &mut *probe.ebpf.lock();
        let hook_error = attach_hooks(ebpf, scope).err().map(|it| format!("{it:#}"));
        if let Some(error) = &hook_error {
            tracing::warn!("no server's connections are seen or limited: {error}");
        }
        let tables = TreeTables {
            members: take_map(ebpf, "MEMBERS")?.try_into()?,
            limits: take_map(ebpf, "NETWORK_LIMITS")?.try_into()?,
            unused: BTreeMap::new(),
        };
        Ok(Self {
            tables: tables.into(),
            hook_error,
        })
    }

    /// Puts a process in the server's tree. Returns false if it stays in another server's.
    pub fn add(&self, process: ProcessKey, server: ProcessKey, is_watched: bool) -> Result<bool> {
        let mut tables = self.tables.lock();
        let tree = tree_of(server);
        let member = Member {
            tree,
            start: process.start,
            is_watched: is_watched.into(),
        };
        match tables.member(process) {
            // The tree that a server leaves goes on limiting it.
            Some(old) if old.tree != tree && process == server => tables.nest(tree, old.tree)?,
            // Another server, which this one has started, keeps a tree of its own.
            Some(own) if own.tree != tree && !tables.is_within(tree, own.tree) => {
                if own.tree == tree_of(process) && !tables.is_within(own.tree, tree) {
                    tables.nest(own.tree, tree)?;
                }
                return Ok(false);
            }
            _ => {}
        }
        let added = tables.members.insert(process.pid, Plain(member), 0);
        added.context("the kernel's table of processes is full")?;
        Ok(true)
    }

    /// The server's processes, with those of servers that it has started, the oldest first.
    pub fn members(&self, server: ProcessKey) -> Vec<ProcessKey> {
        let tables = self.tables.lock();
        let mut members = Vec::new();
        for (pid, Plain(member)) in tables.members.iter().flatten() {
            if tables.is_within(member.tree, tree_of(server)) {
                let start = member.start;
                members.push(ProcessKey { pid, start });
            }
        }
        members.sort_by_key(|it| (it.start, it.pid));
        members.dedup();
        members
    }

    pub fn limit(&self, server: ProcessKey, rules: Option<&[NetworkRule]>) -> Result<()> {
        if let Some(error) = self.hook_error.as_ref().filter(|_| rules.is_some()) {
            anyhow::bail!("{error}");
        }
        let mut tables = self.tables.lock();
        let tree = tree_of(server);
        let is_followed = tables.member(server).is_some_and(|it| it.tree == tree);
        ensure!(is_followed, "its processes are not followed");
        let mut limit = tables.limit(tree);
        limit.is_limited = rules.is_some().into();
        let rules = rules.unwrap_or_default();
        ensure!(rules.len() <= MAX_RULES, "it has too many addresses");
        limit.count = rules.len() as u32;
        for (place, rule) in limit.rules.iter_mut().zip(rules) {
            *place = tree::NetworkRule {
                address: words(rule.address),
                mask: words(rule.mask()),
                port: rule.port.into(),
            };
        }
        tables.set_limit(tree, limit)
    }

    /// Forgets the limits of trees that have no process left.
    pub fn sweep(&self) {
        let mut tables = self.tables.lock();
        let limited: Vec<u64> = tables.limits.keys().flatten().collect();
        if limited.is_empty() {
            return;
        }
        let trees: HashSet<u64> = tables
            .members
            .iter()
            .flatten()
            .map(|it| it.1.0.tree)
            .collect();
        let needed: HashSet<u64> = trees.into_iter().flat_map(|it| tables.chain(it)).collect();
        // A listing can miss an entry while others come and go, so one absence proves nothing.
        let unused: HashSet<u64> = limited
            .into_iter()
            .filter(|it| !needed.contains(it))
            .collect();
        for tree in &unused {
            let count = tables.unused.entry(*tree).or_default();
            *count += 1;
            if *count >= SWEEPS_TO_FORGET {
                let _ = tables.limits.remove(tree);
            }
        }
        tables
            .unused
            .retain(|tree, count| unused.contains(tree) && *count < SWEEPS_TO_FORGET);
    }
}

impl TreeTables {
    fn member(&self, process: ProcessKey) -> Option<Member> {
        let member = self.members.get(&process.pid, 0).ok()?.0;
        Some(member).filter(|it| it.start == process.start)
    }

    fn limit(&self, tree: u64) -> NetworkLimit {
        let none = NetworkLimit {
            outer: 0,
            is_limited: 0,
            count: 0,
            rules: [Default::default(); MAX_RULES],
        };
        self.limits.get(&tree, 0).map_or(none, |limit| limit.0)
    }

    fn set_limit(&mut self, tree: u64, limit: NetworkLimit) -> Result<()> {
        let set = self.limits.insert(tree, Plain(limit), 0);
        set.context("the kernel's table of network limits is full")
    }

    /// The tree, and then those around it.
    fn chain(&self, tree: u64) -> Vec<u64> {
        let chain = std::iter::successors(Some(tree), |it| Some(self.limit(*it).outer));
        chain
            .take_while(|it| *it != 0)
            .take(MAX_NESTING + 1)
            .collect()
    }

    fn is_within(&self, tree: u64, outer: u64) -> bool {
        self.chain(tree).contains(&outer)
    }

    fn nest(&mut self, tree: u64, outer: u64) -> Result<()> {
        let is_shallow = self.chain(outer).len() < MAX_NESTING;
        ensure!(is_shallow, "it runs under too many other servers");
        self.set_limit(
            tree,
            NetworkLimit {
                outer,
                ..self.limit(tree)
            },
        )
    }
}

fn words(address: std::net::Ipv6Addr) -> [u32; 4] {
    Endpoint::from(std::net::SocketAddr::new(address.into(), 0)).address
}

fn attach_hooks(ebpf: &mut Ebpf, scope: &Scope) -> Result<()> {
    const ADVICE: &str =
        "cannot attach to the cgroup's sockets: the kernel needs CONFIG_CGROUP_BPF";
    let cgroup = scope.open()?;
    for name in ADDRESS_HOOKS {
        let program: &mut CgroupSockAddr = find(ebpf, name)?.try_into()?;
        program.load().map_err(|error| rejection(name, &error))?;
        program
            .attach(&cgroup, CgroupAttachMode::default())
            .context(ADVICE)?;
    }
    let program: &mut CgroupSock = find(ebpf, SOCKET_HOOK)?.try_into()?;
    program
        .load()
        .map_err(|error| rejection(SOCKET_HOOK, &error))?;
    program
        .attach(&cgroup, CgroupAttachMode::default())
        .context(ADVICE)?;
    Ok(())
}
