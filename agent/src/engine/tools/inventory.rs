//! Every server and tool that was seen, for each user.
//!
//! A user chooses what their server is called and what it lists, so users share no entry:
//! one could otherwise change the class or the pin of another's tool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use mcpfence_core::identity::{Caller, Miss, MissReason, ServerName, SessionInfo, Transport};
use mcpfence_core::policy::Definition;
use mcpfence_core::risk::Assessment;
use serde::{Deserialize, Serialize};

use crate::engine::store::state_log::{State, StateLog};

const MAX_FORMER_NAMES: usize = 4;
const MAX_COMMANDS: usize = 16;
/// A server chooses what is compared, and a relay waits for it.
pub(crate) const DIFF_PATIENCE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Inventory {
    pub users: BTreeMap<Option<u32>, UserInventory>,
}

#[derive(Default)]
pub(crate) struct UserInventory {
    pub servers: BTreeMap<ServerName, Server>,
    pub tools: usize,
    pub changed: usize,
    /// The size of the definitions that are kept.
    pub bytes: usize,
}

pub(crate) struct Server {
    pub sighting: Sighting,
    pub tools: BTreeMap<ToolKey, Arc<Tool>>,
}

/// A tool's name, and its [`Tool::code`].
pub(crate) type ToolKey = (String, Option<String>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    /// The latest, which tells what files apply.
    pub caller: Caller,
    pub transports: BTreeSet<Transport>,
    pub self_reported: Option<String>,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub was_governed: bool,
    pub misses: u64,
    /// Why the latest one to start could not be governed.
    pub uncovered: Option<String>,
    /// What version 0.1.0 called it, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<ServerName>,
    /// The digests of the command lines with which it has answered in MCP, the latest first.
    /// With other arguments, the same program may be no server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// When a later version than 0.1.0 first gave this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_since: Option<Timestamp>,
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
    fn is_news_after(&self, earlier: Self) -> bool {
        let minute = |sighting: &Self| sighting.last_seen.as_second() / 60;
        minute(self) != minute(&earlier)
            || *self
                != Self {
                    last_seen: self.last_seen,
                    ..earlier
                }
    }
}

#[derive(Clone, Serialize, Deserialize)]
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
        changed: Option<Definition>,
    ) -> Self {
        Self {
            code,
            assessment,
            accepted,
            changed,
            is_fresh: true,
            diff: OnceLock::new(),
        }
    }

    /// From the accepted definition to the latest, if they differ.
    pub(crate) fn diff(&self) -> Option<&String> {
        let (old, new) = self.accepted.as_ref().zip(self.changed.as_ref())?;
        Some(self.diff.get_or_init(|| old.diff(new, DIFF_PATIENCE)))
    }

    pub(crate) fn latest(&self) -> Option<&Definition> {
        self.changed.as_ref().or(self.accepted.as_ref())
    }

    fn bytes(&self) -> usize {
        let definitions = self.accepted.iter().chain(&self.changed);
        definitions
            .flat_map(|definition| &definition.text)
            .map(String::len)
            .sum()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InventoryEntry {
    Server {
        server: ServerName,
        sighting: Sighting,
    },
    Tool {
        uid: Option<u32>,
        server: ServerName,
        name: String,
        tool: Tool,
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
                let tools = servers
                    .remove(&server)
                    .map(|known| known.tools)
                    .unwrap_or_default();
                servers.insert(server, Server { sighting, tools });
            }
            InventoryEntry::Tool {
                uid,
                server,
                name,
                tool,
                replaces,
            } => {
                let holdings = self.users.entry(uid).or_default();
                if let Some(former_name) = &replaces {
                    holdings.remove_former(former_name, &name);
                }
                if let Some(server) = holdings.servers.get_mut(&server) {
                    holdings.tools += 1;
                    holdings.changed += usize::from(tool.changed.is_some());
                    holdings.bytes += tool.bytes();
                    let replaced = server
                        .tools
                        .insert((name, tool.code.clone()), Arc::new(tool));
                    holdings.release(replaced);
                }
            }
            InventoryEntry::Dropped { uid, server } => {
                let holdings = self.users.entry(uid).or_default();
                let dropped = holdings.servers.remove(&server).into_iter();
                holdings.release(dropped.flat_map(|server| server.tools.into_values()));
            }
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = InventoryEntry> {
        self.servers().flat_map(|(name, server)| {
            let tools = server
                .tools
                .iter()
                .map(|((tool_name, _), tool)| InventoryEntry::Tool {
                    uid: server.sighting.caller.uid,
                    server: name.clone(),
                    name: tool_name.clone(),
                    tool: Tool::clone(tool),
                    replaces: None,
                });
            let (name, sighting) = (name.clone(), server.sighting.clone());
            std::iter::once(InventoryEntry::Server {
                server: name,
                sighting,
            })
            .chain(tools)
        })
    }
}

impl UserInventory {
    /// A name that only version 0.1.0 gave goes with its last tool.
    fn remove_former(&mut self, server_name: &ServerName, tool: &str) {
        let Some(server) = self.servers.get_mut(server_name) else {
            return;
        };
        let removed = server.tools.remove(&(tool.to_owned(), None));
        if server.tools.is_empty() && server.sighting.named_since.is_none() {
            self.servers.remove(server_name);
        }
        self.release(removed);
    }

    fn release(&mut self, tools: impl IntoIterator<Item = Arc<Tool>>) {
        for tool in tools {
            self.tools -= 1;
            self.changed -= usize::from(tool.changed.is_some());
            self.bytes -= tool.bytes();
        }
    }
}

impl Inventory {
    pub(crate) fn servers(&self) -> impl Iterator<Item = (&ServerName, &Server)> {
        self.users.values().flat_map(|holdings| &holdings.servers)
    }

    pub(crate) fn server(&self, uid: Option<u32>, name: &ServerName) -> Option<&Server> {
        self.users.get(&uid)?.servers.get(name)
    }
}

impl StateLog<Inventory> {
    pub(crate) fn governed(&self, info: &SessionInfo) {
        self.sight(&info.server, &info.caller, info.transport, |sighting| {
            sighting.was_governed = true;
            sighting.uncovered = None;
            if let Some(former) = &info.former_name
                && !former.may_hold_secret()
                && !sighting.former_names.contains(former)
            {
                sighting.former_names.insert(0, former.clone());
                sighting.former_names.truncate(MAX_FORMER_NAMES);
            }
        });
    }

    /// A session is still there: it says what it is called, or it ends.
    pub(crate) fn seen(&self, info: &SessionInfo, self_reported: Option<&str>) {
        self.sight(&info.server, &info.caller, info.transport, |sighting| {
            sighting.was_governed = true;
            sighting.self_reported = self_reported
                .map(Into::into)
                .or(sighting.self_reported.take());
        });
    }

    pub(crate) fn answered(&self, info: &SessionInfo) {
        let Some(instance) = &info.instance else {
            return;
        };
        self.sight(&info.server, &info.caller, info.transport, |sighting| {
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
        self.sight(server, &miss.caller, miss.transport, |sighting| {
            sighting.misses += 1;
            // After an escape, the same server's later requests are judged.
            if miss.reason != MissReason::Escaped || !sighting.was_governed {
                let detail = mcpfence_core::text::clipped(&miss.detail, 256);
                sighting.uncovered = Some(format!("{}: {detail}", miss.reason.as_str()));
            }
        });
    }

    fn sight(
        &self,
        name: &ServerName,
        caller: &Caller,
        transport: Transport,
        change: impl FnOnce(&mut Sighting),
    ) {
        let (uid, now) = (caller.uid, Timestamp::now());
        let mut inventory = self.lock();
        let known = inventory
            .server(uid, name)
            .map(|server| server.sighting.clone());
        let mut sighting = known.clone().unwrap_or_else(|| Sighting {
            caller: Caller::default(),
            transports: BTreeSet::new(),
            self_reported: None,
            first_seen: now,
            last_seen: now,
            was_governed: false,
            misses: 0,
            uncovered: None,
            former_names: Vec::new(),
            commands: Vec::new(),
            named_since: None,
        });
        sighting.caller = Caller {
            process: None,
            command: None,
            ..caller.clone()
        };
        sighting.last_seen = now;
        sighting.named_since.get_or_insert(now);
        sighting.transports.insert(transport);
        change(&mut sighting);
        let server = name.clone();
        let is_news = known.is_none_or(|known| sighting.is_news_after(known));
        let entry = InventoryEntry::Server { server, sighting };
        if is_news {
            inventory.commit([entry]);
        } else {
            inventory.apply(entry);
        }
    }
}
