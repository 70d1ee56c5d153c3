//! The flags with which `approvals`, `approve` and `reject` use the fleet store and no daemon.

use std::path::PathBuf;

use crate::config::ConfigSource;
use crate::judge::{ApproverDesk, Settings};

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
        // The installed configuration is for root's eyes only.
        let settings = match (&self.config, self.fleet_store.clone()) {
            (None, fleet_store @ Some(_)) => Settings {
                fleet_store,
                ..Settings::default()
            },
            (config, url) => ConfigSource::read(config.as_deref(), url)?.parse()?.judge,
        };
        ApproverDesk::new(&settings).map(Some)
    }
}
