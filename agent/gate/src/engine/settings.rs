//! The `[judge]` section of the configuration.

use std::path::PathBuf;

use anyhow::ensure;
use redis::{ConnectionAddr, IntoConnectionInfo};
use serde::Deserialize;

use crate::signature::PublicKey;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A `redis://`, `rediss://` or `redis+unix://` URL, for limits with `scope: fleet`.
    pub fleet_store: Option<String>,
    /// The URLs of Sentinels. With them, the host in `fleet_store` is their name for the store.
    pub fleet_sentinels: Vec<String>,
    /// How many replicas must have a charge before its call goes on. One with Sentinels, else none.
    pub fleet_replicas: Option<u32>,
    /// Who may decide on requests from another machine. With none, no request leaves the host.
    pub fleet_approvers: Vec<FleetApprover>,
    /// The PEM certificate that is shown to a `rediss://` store.
    pub fleet_certificate_file: Option<PathBuf>,
    /// That certificate's private key.
    pub fleet_key_file: Option<PathBuf>,
    /// The authorities that may sign the store's certificate, in place of the system's.
    pub fleet_ca_file: Option<PathBuf>,
    /// How long a call waits for the fleet store before it is denied.
    pub fleet_timeout_ms: u64,
    /// How long a call waits for its paths to be resolved before they count as unknown.
    pub resolve_timeout_ms: u64,
    /// Whether the trail says what each server's processes did.
    pub effects: bool,
    /// How long a request waits for an approver.
    pub approval_wait_seconds: u32,
    /// How long an approval or a rejection holds once it is given.
    pub approval_valid_seconds: u32,
    /// Where requests for approval and their fates are posted.
    pub webhook_url: Option<String>,
    /// The file that holds the key with which those posts are signed.
    pub webhook_secret_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FleetApprover {
    /// For the trail. They cannot decide on the calls of a user of this name.
    pub name: String,
    pub key: PublicKey,
    /// They decide as a member of these would. With none given, they decide as root does.
    pub groups: Option<Vec<String>>,
}

impl AsRef<PublicKey> for FleetApprover {
    fn as_ref(&self) -> &PublicKey {
        &self.key
    }
}

impl Settings {
    pub(super) fn check_fleet(&self) -> anyhow::Result<()> {
        let needs_store = !self.fleet_approvers.is_empty() || !self.fleet_sentinels.is_empty();
        ensure!(
            self.fleet_store.is_some() || !needs_store,
            "fleet_approvers and fleet_sentinels need a fleet_store"
        );
        for (at, approver) in self.fleet_approvers.iter().enumerate() {
            let is_own = self.fleet_approvers[..at]
                .iter()
                .all(|it| it.key != approver.key);
            ensure!(
                is_own,
                "{} has the key of another of fleet_approvers",
                approver.name
            );
        }
        Ok(())
    }

    pub(super) fn fleet_replicas(&self) -> u32 {
        let with_sentinels = u32::from(!self.fleet_sentinels.is_empty());
        self.fleet_replicas.unwrap_or(with_sentinels)
    }

    /// The keys and certificates, which the monitor reads for us.
    pub fn files(&self) -> Vec<PathBuf> {
        let named = [
            &self.fleet_certificate_file,
            &self.fleet_key_file,
            &self.fleet_ca_file,
            &self.webhook_secret_file,
        ];
        named.into_iter().flatten().cloned().collect()
    }

    /// The fleet store's Unix socket, which the monitor opens for us.
    pub fn fleet_socket(&self) -> Option<PathBuf> {
        match self
            .fleet_store
            .as_deref()?
            .into_connection_info()
            .ok()?
            .addr()
        {
            ConnectionAddr::Unix(path) => Some(path.clone()),
            _ => None,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            fleet_store: None,
            fleet_sentinels: Vec::new(),
            fleet_replicas: None,
            fleet_approvers: Vec::new(),
            fleet_certificate_file: None,
            fleet_key_file: None,
            fleet_ca_file: None,
            fleet_timeout_ms: 500,
            resolve_timeout_ms: 2000,
            effects: true,
            approval_wait_seconds: 24 * 60 * 60,
            approval_valid_seconds: 15 * 60,
            webhook_url: None,
            webhook_secret_file: None,
        }
    }
}
