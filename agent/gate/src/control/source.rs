//! The audit trail, read alike through the daemon or straight from a state directory.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use mcpfence_core::policy::Policy;
use mcpfence_core::profile::Profile;
use mcpfence_core::record::Head;

use super::{Client, ClientError, Records};
use crate::audit::merge::Merge;
use crate::audit::stats::{By, Row, Tally};
use crate::audit::verify::{Report, verify};
use crate::audit::{Query, Scan, usage};
use crate::engine::{ProfileQuery, saved_profiles};

pub enum Source {
    Daemon(Client),
    Dir(PathBuf),
    /// Those of many hosts, read as one.
    Dirs(Vec<PathBuf>),
}

impl Source {
    pub fn new(socket: &Path, state_dir: Option<&Path>) -> Self {
        match state_dir {
            Some(dir) => Self::Dir(dir.to_owned()),
            None => Self::Daemon(Client::new(socket)),
        }
    }

    pub fn records(&self, query: &Query) -> anyhow::Result<Records> {
        match self {
            Self::Daemon(client) => client.records(query).map_err(with_hint),
            Self::Dir(dir) => Ok(Records::from_scan(
                Scan::new(dir, query, None)?,
                query.follow,
            )),
            Self::Dirs(dirs) => {
                ensure!(
                    !query.follow && query.after.is_none(),
                    "--follow and --after are for one host's trail; --since works on many"
                );
                Ok(Records::from_merge(Merge::new(dirs, query)?))
            }
        }
    }

    pub fn stats(&self, query: &Query, by: &[By]) -> anyhow::Result<Vec<Row>> {
        let dirs = match self {
            Self::Daemon(client) => return client.stats(query, by).map_err(with_hint),
            Self::Dir(dir) => std::slice::from_ref(dir),
            Self::Dirs(dirs) => dirs,
        };
        let mut tally = Tally::new(by);
        for dir in dirs {
            Scan::new(dir, query, None)?.for_each(|record, _| tally.add(record))?;
        }
        Ok(tally.rows().collect())
    }

    /// `saved_policy` gives the policy when there is no daemon to ask.
    pub fn profiles(
        &self,
        query: &ProfileQuery,
        saved_policy: impl FnOnce(&Path) -> anyhow::Result<Policy>,
    ) -> anyhow::Result<Vec<Profile>> {
        let dir = match self {
            Self::Daemon(client) => return Ok(client.profiles(query)?),
            Self::Dir(dir) => dir,
            Self::Dirs(_) => bail!("a server's record is of one host; give one --state-dir"),
        };
        let mut profiles = saved_profiles(dir, &saved_policy(dir)?, query)?;
        let calls = usage::calls(query.server.clone(), query.user.clone());
        let mut tally = usage::tally();
        Scan::new(dir, &calls, None)?.for_each(|record, _| tally.add(record))?;
        usage::add_to(&mut profiles, tally);
        Ok(profiles)
    }

    pub fn verify(&self, heads: &[Head]) -> anyhow::Result<Report> {
        match self {
            Self::Daemon(client) => client.verify(heads).map_err(with_hint),
            Self::Dir(dir) => Ok(verify(dir, heads)?),
            Self::Dirs(_) => bail!("each host's trail is a chain of its own; verify one at a time"),
        }
    }
}

fn with_hint(error: ClientError) -> anyhow::Error {
    match error {
        ClientError::NotRunning(_) => {
            anyhow::Error::from(error).context("cannot read the audit trail without --state-dir")
        }
        _ => error.into(),
    }
}
