//! Every server and tool that was seen, for each user.
//!
//! A user chooses what their server is called and what it lists, so users share no entry:
//! one could otherwise change the class or the pin of another's tool.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use mcpfence_core::code::CodeIdentity;
use mcpfence_core::identity::{Caller, Miss, MissReason, ServerName, SessionInfo, Transport};
use mcpfence_core::poison::Suspicion;
use mcpfence_core::policy::Definition;
use mcpfence_core::profile::ToolFacts;
use mcpfence_core::record::Party;
use mcpfence_core::risk::Assessment;
use rpds::RedBlackTreeMapSync as SharedMap;
use serde::{Deserialize, Serialize};

use super::traits::Traits;
use super::uninspected::Uninspected;
use crate::engine::store::state_log::{DIRECTORY, State, StateLog};

const MAX_FORMER_NAMES: usize = 8;
const MAX_COMMANDS: usize = 16;
/// A server chooses the texts of a diff, and its session waits for the result.
pub(crate) const MAX_DIFF_TIME: Duration = Duration::from_millis(2);

/// A clone shares its maps with the original, so it costs the same however many tools there are.
/// Work on all of them is done on a clone, outside the lock that every call takes.
#[derive(Clone, Default)]
pub(crate) struct Inventory {
    pub users: BTreeMap<Option<u32>, UserInventory>,
}

#[derive(Clone, Default)]
pub(crate) struct UserInventory {
    pub servers: SharedMap<ServerName, Server>,
    pub tools: usize,
    pub changed: usize,
    /// The size of the definitions that are kept.
    pub bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Server {
    pub sighting: Sighting,
    pub tools: SharedMap<ToolKey, Arc<Tool>>,
    /// Its part of the user's sums.
    changed: usize,
    bytes: usize,
}

/// A tool's name, and its [`Tool::code`].
pub(crate) type ToolKey = (String, Option<String>);

/// What is known of a server, apart from its tools.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    /// Its latest caller, which decides what policy files apply.
    pub caller: Caller,
    pub transports: BTreeSet<Transport>,
    pub self_reported: Option<String>,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub was_governed: bool,
    pub misses: u64,
    /// Why the latest one to start could not be governed.
    pub uncovered: Option<String>,
    /// What earlier versions called it, and what a policy may call an image, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<ServerName>,
    /// The digests of the command lines with which it has answered in MCP, the latest first.
    /// With other arguments, the same program may be no server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// When a later version than 0.1.0 first gave this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uninspected: Option<Uninspected>,
    #[serde(default)]
    pub traits: Traits,
}

impl Sighting {
    /// `name`, and then the former ones.
    pub(crate) fn names(&self, name: &ServerName) -> Vec<ServerName> {
        std::iter::once(name)
            .chain(&self.former_names)
            .cloned()
            .collect()
    }

    /// Many short sessions of one server cost one write a minute.
    fn is_worth_saving(&self, mut earlier: Self) -> bool {
        let last_seen = std::mem::replace(&mut earlier.last_seen, self.last_seen);
        last_seen.as_second() / 60 != self.last_seen.as_second() / 60 || *self != earlier
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Tool {
    /// Whose tool it is, among unrelated code of one name; empty where the name says enough.
    /// Absent if version 0.1.0 stored it, for all code that it gave that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    pub assessment: Assessment,
    /// Absent if the tool was called and never listed.
    pub accepted: Option<Definition>,
    /// The latest definition, if it is not the accepted one.
    pub changed: Option<Definition>,
    /// Why the latest definition looks like an attack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspicions: Vec<Suspicion>,
    /// Someone has accepted the latest definition by hand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reviewed: bool,
    /// The assessment is from this run, and so from this version's classifier.
    #[serde(skip)]
    pub is_fresh: bool,
    #[serde(skip)]
    diff: OnceLock<String>,
}

impl Tool {
    pub(crate) fn new(
        code: Option<String>,
        assessment: Assessment,
        accepted: Option<Definition>,
    ) -> Self {
        Self {
            code,
            assessment,
            accepted,
            changed: None,
            suspicions: Vec::new(),
            is_reviewed: false,
            is_fresh: true,
            diff: OnceLock::new(),
        }
    }

    /// From the accepted definition to the latest, if they differ.
    pub(crate) fn diff(&self) -> Option<&String> {
        let (old, new) = self.accepted.as_ref().zip(self.changed.as_ref())?;
        Some(self.diff.get_or_init(|| old.diff(new, MAX_DIFF_TIME)))
    }

    pub(crate) fn open_suspicions(&self) -> &[Suspicion] {
        if self.is_reviewed {
            &[]
        } else {
            &self.suspicions
        }
    }

    pub(crate) fn facts<'a>(&'a self, name: &'a str) -> ToolFacts<'a> {
        ToolFacts {
            name,
            assessment: &self.assessment,
            definition: self.latest(),
            is_changed: self.changed.is_some(),
            suspicions: self.open_suspicions(),
            overreach: None,
        }
    }

    pub(crate) fn latest(&self) -> Option<&Definition> {
        self.changed.as_ref().or(self.accepted.as_ref())
    }

    fn bytes(&self) -> usize {
        let definitions = self.accepted.iter().chain(&self.changed);
        definitions
            .flat_map(|definition| &definition.text)
            .chain(self.suspicions.iter().map(|it| &it.quote))
            .map(String::len)
            .sum()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InventoryEntry {
    Server {
        server: ServerName,
        sighting: Box<Sighting>,
    },
    Tool {
        uid: Option<u32>,
        server: ServerName,
        name: String,
        tool: Arc<Tool>,
        /// The name under which version 0.1.0 kept this tool, which is removed there.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replaces: Option<ServerName>,
    },
    Dropped {
        uid: Option<u32>,
        server: ServerName,
    },
}

impl State for Inventory {
    const FILE: &str = "inventory.log";
    const IF_DAMAGED: &str = "pins may be lost, so that a changed tool is accepted as new";
    type Entry = InventoryEntry;

    fn apply(&mut self, entry: InventoryEntry) {
        match entry {
            InventoryEntry::Server { server, sighting } => {
                let servers = &mut self.users.entry(sighting.caller.uid).or_default().servers;
                match servers.get_mut(&server) {
                    Some(known) => known.sighting = *sighting,
                    None => servers.insert_mut(server, Server::new(*sighting)),
                }
            }
            InventoryEntry::Tool {
                uid,
                server,
                name,
                tool,
                replaces,
            } => {
                let user = self.users.entry(uid).or_default();
                if let Some(former_name) = replaces
                    && let Some(mut former) = user.take(&former_name)
                {
                    former.remove(&(name.clone(), None));
                    // A name that only version 0.1.0 gave goes with its last tool.
                    if !former.tools.is_empty() || former.sighting.named_since.is_some() {
                        user.put(former_name, former);
                    }
                }
                if let Some(mut known) = user.take(&server) {
                    known.insert(name, tool);
                    user.put(server, known);
                }
            }
            InventoryEntry::Dropped { uid, server } => {
                self.users.entry(uid).or_default().take(&server);
            }
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = InventoryEntry> {
        self.servers().flat_map(|(name, server)| {
            let first = InventoryEntry::Server {
                server: name.clone(),
                sighting: Box::new(server.sighting.clone()),
            };
            let tools = server.tools.iter().map(|(key, tool)| InventoryEntry::Tool {
                uid: server.sighting.caller.uid,
                server: name.clone(),
                name: key.0.clone(),
                tool: Arc::clone(tool),
                replaces: None,
            });
            std::iter::once(first).chain(tools)
        })
    }
}

impl UserInventory {
    fn take(&mut self, name: &ServerName) -> Option<Server> {
        let server = self.servers.get(name)?.clone();
        self.servers.remove_mut(name);
        self.tools -= server.tools.size();
        self.changed -= server.changed;
        self.bytes -= server.bytes;
        Some(server)
    }

    fn put(&mut self, name: ServerName, server: Server) {
        self.tools += server.tools.size();
        self.changed += server.changed;
        self.bytes += server.bytes;
        self.servers.insert_mut(name, server);
    }
}

impl Server {
    fn new(sighting: Sighting) -> Self {
        Self {
            sighting,
            tools: SharedMap::default(),
            changed: 0,
            bytes: 0,
        }
    }

    fn insert(&mut self, name: String, tool: Arc<Tool>) {
        let key = (name, tool.code.clone());
        self.remove(&key);
        self.changed += usize::from(tool.changed.is_some());
        self.bytes += tool.bytes();
        self.tools.insert_mut(key, tool);
    }

    fn remove(&mut self, key: &ToolKey) {
        if let Some(tool) = self.tools.get(key) {
            self.changed -= usize::from(tool.changed.is_some());
            self.bytes -= tool.bytes();
            self.tools.remove_mut(key);
        }
    }
}

impl Inventory {
    /// From a state directory, with no daemon.
    pub(crate) fn saved_in(state_dir: &Path) -> anyhow::Result<Self> {
        let shown = state_dir.display();
        anyhow::ensure!(state_dir.is_dir(), "{shown} is not a directory");
        StateLog::read_only(&state_dir.join(DIRECTORY))
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = (&ServerName, &Server)> {
        self.users.values().flat_map(|user| &user.servers)
    }

    pub(crate) fn uninspected_hosts(&self) -> usize {
        let reached = self.servers().filter(|(_, server)| {
            let contact = server.sighting.uninspected.as_ref();
            contact.is_some_and(|it| !it.is_denied)
        });
        reached.map(|(name, _)| name).collect::<BTreeSet<_>>().len()
    }

    pub(crate) fn server(&self, uid: Option<u32>, name: &ServerName) -> Option<&Server> {
        self.users.get(&uid)?.servers.get(name)
    }
}

impl StateLog<Inventory> {
    pub(crate) fn copy(&self) -> Inventory {
        self.lock().clone()
    }

    pub(crate) fn governed(&self, info: &SessionInfo) {
        self.update_sighting(&info.server, &info.caller, info.transport, |sighting| {
            sighting.was_governed = true;
            sighting.uncovered = None;
            let credentials = info.instance.iter().flat_map(|it| &it.credentials);
            sighting.traits.credentials = credentials.cloned().collect();
            let is_inspected = info.transport == Transport::Http;
            sighting
                .uninspected
                .take_if(|contact| is_inspected || contact.is_old());
            for former in info.names().into_iter().skip(1).rev() {
                if !former.may_hold_secret() && !sighting.former_names.contains(&former) {
                    sighting.former_names.insert(0, former);
                    sighting.former_names.truncate(MAX_FORMER_NAMES);
                }
            }
        });
    }

    /// A listener's misses are noted under its own user or under none, whoever calls it later.
    pub(crate) fn forget_misses_on_port(&self, info: &SessionInfo, port: u16) {
        let on_port = format!(": port {port}: ");
        let mut inventory = self.lock();
        let mut entries = Vec::new();
        for user in inventory.users.values() {
            for name in info.names() {
                let Some(Server { sighting, .. }) = user.servers.get(&name) else {
                    continue;
                };
                if sighting
                    .uncovered
                    .as_ref()
                    .is_some_and(|why| why.contains(&on_port))
                {
                    entries.push(InventoryEntry::Server {
                        server: name,
                        sighting: Box::new(Sighting {
                            uncovered: None,
                            ..sighting.clone()
                        }),
                    });
                }
            }
        }
        if !entries.is_empty() {
            inventory.commit(entries);
        }
    }

    /// Notes that the server was running just now, and what it calls itself.
    pub(crate) fn seen(&self, info: &SessionInfo, self_reported: Option<&str>) {
        self.update_sighting(&info.server, &info.caller, info.transport, |sighting| {
            sighting.was_governed = true;
            sighting.self_reported = self_reported
                .map(Into::into)
                .or(sighting.self_reported.take());
        });
    }

    pub(crate) fn update_traits(&self, info: &SessionInfo, change: impl FnOnce(&mut Traits)) {
        self.update_sighting(&info.server, &info.caller, info.transport, |sighting| {
            change(&mut sighting.traits);
        });
    }

    /// Gives the first digest of the same release, if that was another.
    pub(crate) fn examined(&self, info: &SessionInfo, identity: &CodeIdentity) -> Option<String> {
        let mut first_digest = None;
        self.update_traits(info, |traits| {
            traits.note_identity(identity);
            first_digest = traits.other_first_digest(identity).cloned();
        });
        first_digest
    }

    pub(crate) fn overreached(&self, party: &Party, tool: &str, what: &str) {
        let server = ServerName::new(party.server.as_deref().unwrap_or_default());
        let mut inventory = self.lock();
        if let Some(known) = inventory.server(party.uid, &server) {
            let mut sighting = Box::new(known.sighting.clone());
            sighting.traits.note_overreach(tool, what, Timestamp::now());
            inventory.commit([InventoryEntry::Server { server, sighting }]);
        }
    }

    pub(crate) fn answered(&self, info: &SessionInfo) {
        let Some(instance) = &info.instance else {
            return;
        };
        self.update_sighting(&info.server, &info.caller, info.transport, |sighting| {
            if !sighting.commands.contains(&instance.command) {
                sighting.commands.insert(0, instance.command.clone());
                sighting.commands.truncate(MAX_COMMANDS);
            }
        });
    }

    pub(crate) fn has_answered(&self, uid: Option<u32>, name: &ServerName, command: &str) -> bool {
        let inventory = self.lock();
        let server = inventory.server(uid, name);
        server.is_some_and(|server| server.sighting.commands.iter().any(|it| it == command))
    }

    pub(crate) fn named_since(&self, uid: Option<u32>, name: &ServerName) -> Option<Timestamp> {
        self.lock().server(uid, name)?.sighting.named_since
    }

    pub(crate) fn missed(&self, server: &ServerName, miss: &Miss) {
        self.update_sighting(server, &miss.caller, miss.transport, |sighting| {
            sighting.misses += 1;
            // After an escape, the same server's later requests are judged.
            if miss.reason != MissReason::Escaped || !sighting.was_governed {
                let detail = mcpfence_core::text::clipped(&miss.detail, 512);
                sighting.uncovered = Some(format!("{}: {detail}", miss.reason.as_str()));
            }
        });
    }

    pub(crate) fn update_sighting(
        &self,
        name: &ServerName,
        caller: &Caller,
        transport: Transport,
        change: impl FnOnce(&mut Sighting),
    ) {
        let now = Timestamp::now();
        let mut inventory = self.lock();
        let known = inventory
            .server(caller.uid, name)
            .map(|server| server.sighting.clone());
        let mut sighting = known.clone().unwrap_or_else(|| Sighting {
            first_seen: now,
            ..Sighting::default()
        });
        sighting.caller = Caller {
            process: None,
            command: None,
            container: None,
            ..caller.clone()
        };
        sighting.last_seen = now;
        sighting.named_since.get_or_insert(now);
        sighting.transports.insert(transport);
        change(&mut sighting);
        let must_save = known.is_none_or(|known| sighting.is_worth_saving(known));
        let entry = InventoryEntry::Server {
            server: name.clone(),
            sighting: Box::new(sighting),
        };
        if must_save {
            inventory.commit([entry]);
        } else {
            inventory.apply(entry);
        }
    }
}
