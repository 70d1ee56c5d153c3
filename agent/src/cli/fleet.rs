//! The flags with which `approvals`, `approve` and `reject` use the fleet store and no daemon.

use std::path::PathBuf;

use crate::config::ConfigSource;
use crate::judge::ApproverDesk;

#[derive(clap::Args)]
pub(crate) struct FleetArgs {
    /// Use every host's waiting requests, through the fleet store
    #[arg(long)]
    fleet: bool,
    /// With --fleet: the store's URL, in place of the configuration's
    #[arg(
        long,
        value_name = "URL",
        env = "MCPFENCE_FLEET_STORE",
        hide_env_values = true
    )]
    fleet_store: Option<String>,
    /// With --fleet: the file whose [judge] section names the store [default: /etc/mcpfence/config.toml]
    #[arg(long, value_name = "FILE", requires = "fleet")]
    config: Option<PathBuf>,
}

impl FleetArgs {
    /// `None` without --fleet.
    pub(crate) fn desk(&self) -> anyhow::Result<Option<ApproverDesk>> {
        if !self.fleet {
            return Ok(None);
        }
        let config = ConfigSource::read(self.config.as_deref(), self.fleet_store.clone())?;
        ApproverDesk::new(&config.parse()?.judge).map(Some)
    }
}
