//! Has the MCP settings in users' homes read, each by a process with only that user's rights.
//!
//! The files hold tokens and are the user's to fill, so neither root nor the gate sees them.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use mcpfence_link::homes::{Home, HomeReport};
use mcpfence_link::process::Account;
use parking_lot::Mutex;

use super::reader::Reader;
use crate::settings::MonitorSettings;
use crate::sys::cgroup::Scope;
use crate::sys::procfs::{self, Status};

/// A user chooses the `HOME` of each of their processes.
const MAX_HOMES_PER_USER: usize = 8;
const READERS_AT_ONCE: usize = 8;
/// A home may lie on a dead mount.
const READER_PATIENCE: Duration = Duration::from_secs(5);
/// Past this no reader is started, so that the command that asked still gets its answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// The uids that distributions give to people.
const PEOPLE: std::ops::Range<u32> = 1000..60000;

pub(crate) fn read(settings: &MonitorSettings, only_uid: Option<u32>) -> Vec<HomeReport> {
    if !settings.reads_client_settings {
        return Vec::new();
    }
    // An honest gate asks three times at once at most, and each ask starts processes.
    static TURNS: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];
    let Some(_turn) = TURNS.iter().find_map(Mutex::try_lock) else {
        return Vec::new();
    };
    let began = Instant::now();
    let mut reports = Vec::new();
    for batch in homes(&settings.scope, only_uid).chunks(READERS_AT_ONCE) {
        let mut readers = Vec::new();
        for home in batch {
            if began.elapsed() < PATIENCE {
                readers.push(Reader::start("read-client-settings", home, &[]));
            } else {
                readers.push(Err(io::Error::other("other homes took too long")));
            }
        }
        let deadline = Instant::now() + READER_PATIENCE;
        for (home, reader) in batch.iter().zip(readers) {
            let findings = reader.and_then(|reader| reader.findings(deadline));
            reports.push(HomeReport {
                uid: home.account.uid,
                directory: home.directory.clone(),
                findings: findings.map_err(|error| error.to_string()),
            });
        }
    }
    reports
}

/// Those of the processes in the scope and, on a whole host, of its local accounts too.
fn homes(scope: &Scope, only_uid: Option<u32>) -> Vec<Home> {
    let mut found = Vec::new();
    if *scope == Scope::Host {
        let accounts = std::fs::read("/etc/passwd").unwrap_or_default();
        let accounts = String::from_utf8_lossy(&accounts);
        found.extend(accounts.lines().filter_map(home_of_account));
    }
    let processes = scope.processes().unwrap_or_default();
    found.extend(processes.into_iter().filter_map(home_of_process));
    found.retain(|home| only_uid.is_none_or(|uid| uid == home.account.uid));
    found.retain(|home| home.directory.starts_with('/'));

    let mut by_user: BTreeMap<u32, Vec<Home>> = BTreeMap::new();
    for home in found {
        let homes = by_user.entry(home.account.uid).or_default();
        if let Some(same) = homes.iter().position(|it| it.directory == home.directory) {
            // A shell's PATH is longer than a service's, and is the one that its clients have.
            if search_path_length(&home) > search_path_length(&homes[same]) {
                homes[same] = home;
            }
        } else if homes.len() < MAX_HOMES_PER_USER {
            homes.push(home);
        }
    }
    by_user.into_values().flatten().collect()
}

fn search_path_length(home: &Home) -> usize {
    home.search_path.as_ref().map_or(0, String::len)
}

fn home_of_account(line: &str) -> Option<Home> {
    let [_, _, uid, gid, _, directory, _] = line.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let account = Account {
        uid: uid.parse().ok()?,
        gid: gid.parse().ok()?,
    };
    if account.uid != 0 && !PEOPLE.contains(&account.uid) {
        return None;
    }
    Some(Home {
        account,
        groups: Vec::new(),
        directory: directory.to_owned(),
        search_path: None,
    })
}

fn home_of_process(pid: u32) -> Option<Home> {
    let environment = procfs::environment(pid).ok()?;
    let status = Status::of(pid).ok()?;
    Some(Home {
        account: Account {
            uid: status.uid,
            gid: *status.gids.first()?,
        },
        groups: status.gids,
        directory: variable(&environment, "HOME=")?,
        search_path: variable(&environment, "PATH="),
    })
}

pub(crate) fn variable(environment: &[String], prefix: &str) -> Option<String> {
    let mut values = environment.iter().filter_map(|it| it.strip_prefix(prefix));
    values.next().map(Into::into)
}
