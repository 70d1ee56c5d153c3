//! Names the servers in one user's MCP settings. This runs in a process of its own, with that
//! user's rights, and only names and paths leave it.

mod command;
mod document;
mod places;

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use mcpfence_core::identity::{ServerName, Transport};
use mcpfence_core::naming;
use mcpfence_core::text::clipped;
use mcpfence_link::homes::Home;
use mcpfence_link::ipc;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::sandbox;
use places::{AgentClient, IN_HOME, IN_PROJECT, SettingsPlace};

const MAX_SERVERS: usize = 256;
const MAX_PROJECTS: usize = 1000;
const MAX_UNREAD: usize = 16;
/// With the numbers above, this keeps the findings within what the monitor takes.
const MAX_PATH_BYTES: usize = 400;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub servers: Vec<ConfiguredServer>,
    /// Each names a file, and says why it or one of its entries could not be read.
    pub unread: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConfiguredServer {
    pub name: ServerName,
    pub transport: Transport,
    pub is_tls: bool,
    pub client: AgentClient,
    pub file: String,
    pub modified: Timestamp,
}

/// Call this as root, with one thread. It gives root up.
pub fn serve(monitor: &UnixStream) -> Result<()> {
    let (home, _): (Home, _) = ipc::receive(monitor)?;
    sandbox::bound_memory()?;
    sandbox::become_user(home.account, &home.groups)?;
    sandbox::confine_system_calls()?;
    let findings = ipc::encode(&find(&home))?;
    Ok(ipc::send(monitor, &findings, &[])?)
}

fn find(home: &Home) -> Findings {
    let mut search = SettingsSearch {
        home,
        projects: BTreeSet::new(),
        findings: Findings::default(),
    };
    let directory = Path::new(&home.directory);
    for place in &IN_HOME {
        search.read(place, directory);
    }
    let mut projects = std::mem::take(&mut search.projects);
    projects.retain(|project| project.is_absolute());
    if projects.len() > MAX_PROJECTS {
        let why = format!("only the first {MAX_PROJECTS} projects are looked at");
        search.give_up_on(directory, &why);
    }
    for project in projects.iter().take(MAX_PROJECTS) {
        for place in &IN_PROJECT {
            search.read(place, project);
        }
    }
    search.findings
}

struct SettingsSearch<'a> {
    home: &'a Home,
    /// The folders in which Claude Code or Codex has worked.
    projects: BTreeSet<PathBuf>,
    findings: Findings,
}

/// The file that an entry is in.
struct EntryOrigin<'a> {
    client: AgentClient,
    file: &'a Path,
    modified: Timestamp,
}

impl SettingsSearch<'_> {
    fn read(&mut self, place: &SettingsPlace, directory: &Path) {
        let file = directory.join(place.file);
        let (document, modified) = match document::read(&file) {
            Ok(Some(read)) => read,
            Ok(None) => return,
            Err(why) => return self.give_up_on(&file, &why),
        };
        let origin = EntryOrigin {
            client: place.client,
            file: &file,
            modified,
        };
        self.add_all(document.pointer(place.servers), directory, &origin);
        for (project, settings) in document["projects"].as_object().into_iter().flatten() {
            self.add_all(settings.pointer(place.servers), Path::new(project), &origin);
            self.projects.insert(project.into());
        }
    }

    fn add_all(&mut self, servers: Option<&Value>, directory: &Path, origin: &EntryOrigin<'_>) {
        for (label, entry) in servers.and_then(Value::as_object).into_iter().flatten() {
            if entry["enabled"] == false || entry["disabled"] == true {
                continue;
            }
            if let Err(why) = self.add(entry, directory, origin) {
                self.give_up_on(origin.file, &format!("`{}` {why}", clipped(label, 64)));
            }
        }
    }

    fn add(
        &mut self,
        entry: &Value,
        directory: &Path,
        origin: &EntryOrigin<'_>,
    ) -> Result<(), &'static str> {
        let url = entry["httpUrl"].as_str().or(entry["url"].as_str());
        let (name, transport) = match url {
            Some(url) => (
                naming::url_name(url).ok_or("has a URL whose host is not spelt out")?,
                Transport::Http,
            ),
            None => match command::name(entry, directory, self.home) {
                Some(name) => (name, Transport::Stdio),
                // opencode lets a project merely switch on a server that is set up elsewhere.
                None if entry["enabled"] == true => return Ok(()),
                None => return Err("has neither a command nor a URL"),
            },
        };
        let server = ConfiguredServer {
            name,
            transport,
            is_tls: url.is_some_and(|url| url.trim().to_ascii_lowercase().starts_with("https:")),
            client: origin.client,
            file: shown(origin.file),
            modified: origin.modified,
        };
        let servers = &mut self.findings.servers;
        if servers.len() >= MAX_SERVERS {
            return Err("is past the 256 servers that are listed for one home");
        }
        if !servers.contains(&server) {
            servers.push(server);
        }
        Ok(())
    }

    fn give_up_on(&mut self, file: &Path, why: &str) {
        let problem = format!("{}: {why}", shown(file));
        let unread = &mut self.findings.unread;
        if unread.len() < MAX_UNREAD && !unread.contains(&problem) {
            unread.push(problem);
        }
    }
}

fn shown(file: &Path) -> String {
    clipped(&file.to_string_lossy(), MAX_PATH_BYTES).to_owned()
}
