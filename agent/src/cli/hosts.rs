//! The flags of the commands that read one host's state, or many hosts' at once.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::output::{SocketArg, SourceArgs};
use crate::audit::{Query, Scan, ScanError};
use crate::control::Source;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct HostsArgs {
    #[command(flatten)]
    socket: SocketArg,
    /// Read this state directory instead of asking the daemon. For many hosts, repeat it or give
    /// a folder of such directories
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Vec<PathBuf>,
}

/// One at least.
pub(crate) struct Hosts(Vec<SourceArgs>);

impl HostsArgs {
    pub(crate) fn find(&self) -> Result<Hosts> {
        let mut dirs = Vec::new();
        let mut seen = BTreeSet::new();
        for named in &self.state_dir {
            for dir in state_dirs_in(named)? {
                // A trail that is named twice must not count twice.
                if seen.insert(dir.canonicalize().unwrap_or_else(|_| dir.clone())) {
                    dirs.push(Some(dir));
                }
            }
        }
        if dirs.is_empty() {
            dirs.push(None);
        }
        let hosts = dirs.into_iter().map(|state_dir| SourceArgs {
            socket: self.socket.clone(),
            state_dir,
        });
        Ok(Hosts(hosts.collect()))
    }

    /// The flags that make a command that we propose read what this one read.
    pub(crate) fn as_flags(&self) -> String {
        let dirs = self.state_dir.iter();
        dirs.map(|dir| format!(" --state-dir {}", dir.display()))
            .collect()
    }
}

impl Hosts {
    /// In the order by which `Records::trail` counts.
    pub(crate) fn each(&self) -> &[SourceArgs] {
        &self.0
    }

    pub(crate) fn are_many(&self) -> bool {
        self.0.len() > 1
    }

    pub(crate) fn trail(&self) -> Source {
        match &self.0[..] {
            [one] => one.trail(),
            many => Source::Dirs(many.iter().filter_map(|it| it.state_dir.clone()).collect()),
        }
    }
}

/// The directory itself, unless it has no trail and folders in it have.
fn state_dirs_in(named: &Path) -> Result<Vec<PathBuf>> {
    if has_trail(named) || !named.is_dir() {
        return Ok(vec![named.to_owned()]);
    }
    let mut folders = Vec::new();
    for entry in fs::read_dir(named).with_context(|| format!("cannot read {}", named.display()))? {
        let entry = entry?;
        if entry.path().is_dir() && !entry.file_name().to_string_lossy().starts_with('.') {
            folders.push(entry.path());
        }
    }
    folders.sort();
    let (hosts, others): (Vec<_>, Vec<_>) = folders.into_iter().partition(|it| has_trail(it));
    if hosts.is_empty() {
        return Ok(vec![named.to_owned()]);
    }
    for other in others {
        let other = other.to_string_lossy();
        eprintln!(
            "mcpfence: {} has no trail, and is left out",
            mcpfence_core::text::printable(&other)
        );
    }
    Ok(hosts)
}

/// One that cannot be read counts, so that its error is shown.
fn has_trail(dir: &Path) -> bool {
    !matches!(
        Scan::new(dir, &Query::default(), None),
        Err(ScanError::NoTrail(_))
    )
}
