//! Drafts a `confine` block from what a server was seen to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Formatter};
use std::net::SocketAddr;

use super::credentials::is_credential_file;
use crate::lexical::below;
use crate::policy::Place;
use crate::policy::draft::quoted;
use crate::record::mask::MASK;
use crate::record::{EffectAct, EffectRecord};

/// With this many files read in one folder, the next call will want another.
const FILES_FOR_A_FOLDER: usize = 3;
const MAX_PATHS: usize = 4096;
const DNS_PORT: u16 = 53;

const OPENING: &str = "\
# What this server was seen to use. It may need more for work that it has not done yet, and
# whatever it should not have done is here too.";

/// What `${home}` and `${project}` stood for in a session.
#[derive(Clone, Default)]
pub struct Bases {
    pub home: Option<String>,
    pub project: Option<String>,
}

#[derive(Default)]
pub struct ConfineDraft {
    programs: BTreeSet<String>,
    read: BTreeSet<String>,
    write: BTreeSet<String>,
    network: BTreeSet<SocketAddr>,
    /// Each with the cause.
    left_out: BTreeMap<String, &'static str>,
    dropped: u64,
}

impl ConfineDraft {
    pub fn add(&mut self, record: &EffectRecord, bases: &Bases) {
        self.dropped += record.dropped;
        for (act, target) in record.done() {
            let size =
                self.read.len() + self.write.len() + self.network.len() + self.left_out.len();
            if size + self.programs.len() >= MAX_PATHS {
                self.dropped += 1;
            } else if act == EffectAct::Connect {
                self.add_address(target);
            } else {
                self.add_path(act, target, bases);
            }
        }
        for attempt in record
            .refused
            .iter()
            .take(MAX_PATHS.saturating_sub(self.left_out.len()))
        {
            self.left_out
                .insert(attempt.target.clone(), "it was refused");
        }
    }

    fn add_address(&mut self, target: &str) {
        // A Unix socket is not limited.
        if let Ok(address) = target.parse::<SocketAddr>() {
            self.network.insert(address);
        }
    }

    fn add_path(&mut self, act: EffectAct, target: &str, bases: &Bases) {
        // A record that is full names a folder's further files so.
        let target = target.strip_suffix('*').unwrap_or(target);
        let is_change = matches!(act, EffectAct::Write | EffectAct::Remove);
        let path = with_variables(target, bases);
        // A file that is made, replaced or removed takes the right to its folder.
        let wanted = match folder_of(&path) {
            _ if path.starts_with("${project}") => "${project}",
            Some(folder) if is_change && !path.starts_with("/dev/") && !is_too_wide(folder) => {
                folder
            }
            _ => path.trim_end_matches('/'),
        };
        let cause = if is_credential_file(target) && wanted != "${project}" {
            "it holds credentials"
        } else if !target.starts_with('/')
            || wanted.contains(MASK)
            || Place::parse(wanted).is_err() && !wanted.is_empty()
        {
            "its path cannot be written down"
        } else if is_too_wide(wanted) {
            "it would give away too much"
        } else {
            let paths = match act {
                _ if is_change => &mut self.write,
                EffectAct::Run if wanted != "${project}" => &mut self.programs,
                _ => &mut self.read,
            };
            paths.insert(wanted.to_owned());
            return;
        };
        self.left_out.insert(path, cause);
    }

    fn reads(&self) -> BTreeSet<&str> {
        let mut by_folder: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for path in &self.read {
            by_folder.entry(folder_of(path)).or_default().push(path);
        }
        let mut reads = BTreeSet::from_iter(self.programs.iter().map(String::as_str));
        for (folder, paths) in by_folder {
            match folder {
                Some(folder)
                    if paths.len() >= FILES_FOR_A_FOLDER && may_stand_for_its_files(folder) =>
                {
                    reads.insert(folder);
                }
                _ => reads.extend(paths),
            }
        }
        reads.retain(|path| self.write.iter().all(|top| below(top, path).is_none()));
        reads
    }
}

impl fmt::Display for ConfineDraft {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{OPENING}\nconfine:")?;
        write_list(f, "read", outermost(self.reads()))?;
        write_list(
            f,
            "write",
            outermost(self.write.iter().map(String::as_str).collect()),
        )?;
        // The baseline has the name servers, unless the list is empty.
        let others = self.network.iter().filter(|it| it.port() != DNS_PORT);
        let addresses = Vec::from_iter(others.map(ToString::to_string));
        if !addresses.is_empty() {
            writeln!(
                f,
                "  # The kernel sees addresses. Write a host's name where its address can change."
            )?;
        }
        write_list(f, "network", addresses.iter().map(String::as_str).collect())?;
        for (target, cause) in &self.left_out {
            writeln!(f, "  # Left out, since {cause}: {}", quoted(target))?;
        }
        if self.dropped > 0 {
            writeln!(
                f,
                "  # Effects that the trail does not list by name: {}",
                self.dropped
            )?;
        }
        Ok(())
    }
}

fn write_list(f: &mut Formatter<'_>, key: &str, items: Vec<&str>) -> fmt::Result {
    if items.is_empty() {
        return writeln!(f, "  {key}: []");
    }
    writeln!(f, "  {key}:")?;
    for item in items {
        writeln!(f, "    - {}", quoted(item))?;
    }
    Ok(())
}

fn outermost(paths: BTreeSet<&str>) -> Vec<&str> {
    let mut kept = Vec::new();
    for path in &paths {
        let mut above = std::iter::successors(folder_of(path), |it| folder_of(it));
        if !above.any(|folder| paths.contains(folder)) {
            kept.push(*path);
        }
    }
    kept
}

fn with_variables(path: &str, bases: &Bases) -> String {
    for (variable, base) in [("${project}", &bases.project), ("${home}", &bases.home)] {
        let base = base.as_deref().filter(|base| *base != "/");
        if let Some(rest) = base.and_then(|base| below(base, path)) {
            return format!("{variable}{rest}");
        }
    }
    path.to_owned()
}

fn folder_of(path: &str) -> Option<&str> {
    Some(path.rsplit_once('/')?.0)
}

fn is_too_wide(folder: &str) -> bool {
    let is_a_home = folder_of(folder) == Some("/home");
    is_a_home
        || [
            "",
            "${home}",
            "${home}/.config",
            "/root",
            "/home",
            "/etc",
            "/proc",
        ]
        .contains(&folder)
}

fn may_stand_for_its_files(folder: &str) -> bool {
    !is_too_wide(folder) && folder != "/tmp" && folder != "/dev" && !folder.ends_with("/bin")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Source, load};

    fn strings(items: &[&str]) -> Vec<String> {
        items.iter().map(|&it| it.into()).collect()
    }

    #[test]
    fn a_draft_is_general_where_that_is_safe_and_loads_whatever_the_paths_are() {
        let record = EffectRecord {
            programs: strings(&["/usr/bin/git"]),
            read: strings(&[
                "/h/app/src/a.rs",
                "/h/",
                "/h/.ssh/key",
                "/h/.gitconfig",
                "/h/notes/a",
                "/h/notes/b",
                "/h/notes/c",
                "/h/data/x",
                "…/deep",
                "/srv/a\n\"b: ${x}",
                "/srv/q?",
            ]),
            written: strings(&["/h/data/db", "/h/.history"]),
            connected: strings(&["10.0.0.1:443", "[::1]:80", "127.0.0.53:53", "unix:/run/a"]),
            ..EffectRecord::default()
        };
        let bases = Bases {
            home: Some("/h".into()),
            project: Some("/h/app".into()),
        };
        let mut draft = ConfineDraft::default();
        draft.add(&record, &bases);
        let text = format!("version: 1\ndefault: allow\n{draft}");
        let items = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("    - ")));
        assert_eq!(
            items.join(" ").replace('"', ""),
            "${home}/.gitconfig ${home}/notes ${project} /usr/bin/git ${home}/.history ${home}/data 10.0.0.1:443 [::1]:80"
        );
        assert_eq!(text.matches("Left out").count(), 5, "{text}");
        let loaded = load(&[Source {
            path: "p.yaml".into(),
            bytes: text.into(),
        }]);
        assert_eq!(loaded.diagnostics, []);
    }
}
