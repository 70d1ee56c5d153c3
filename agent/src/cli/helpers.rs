//! The hidden commands, which only the monitor starts.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use mcpfence_monitor::sys::launch::{become_companion, become_reader};
use tracing::Level;

use super::daemon::start_logging;

#[derive(clap::Subcommand)]
pub enum Helper {
    /// Carry and judge sessions, with no rights
    #[command(hide = true)]
    Gate {
        /// The monitor's log level
        level: Level,
    },
    /// Undo the stops of a daemon that dies or hangs
    #[command(hide = true)]
    Guard,
    /// Hold new servers while the daemon restarts
    #[command(hide = true)]
    Standby {
        /// Only tell, by the exit status, whether this version can take over tables of this layout
        #[arg(long, value_name = "LAYOUT")]
        accepts: Option<String>,
    },
    /// Note connections to hosted servers while no daemon runs
    #[command(hide = true)]
    Witness,
    /// Copy the bytes of open sessions until they end
    #[command(hide = true)]
    Passthrough,
    /// Name the servers in one user's MCP settings, with that user's rights
    #[command(hide = true)]
    ReadClientSettings,
    /// Examine one server's code, with that server's rights
    #[command(hide = true)]
    ReadCode,
}

pub fn run(helper: Helper) -> Result<ExitCode> {
    match helper {
        Helper::Gate { level } => {
            start_logging(level);
            mcpfence_gate::serve(become_companion(c"mcpfence-gate")?)?;
        }
        Helper::Guard => {
            start_logging(Level::WARN);
            mcpfence_monitor::serve_as_guardian()?;
        }
        Helper::ReadClientSettings => {
            mcpfence_gate::client_settings::serve(&become_reader()?)?;
        }
        Helper::ReadCode => mcpfence_gate::code::serve(&become_reader()?)?,
        Helper::Witness => mcpfence_monitor::serve_as_witness()?,
        Helper::Standby { accepts: None } => mcpfence_monitor::serve_as_standby()?,
        Helper::Standby {
            accepts: Some(layout),
        } => ensure!(
            mcpfence_monitor::accepts_standby(&layout),
            "this version cannot take over tables of layout {layout:?}"
        ),
        Helper::Passthrough => {
            mcpfence_gate::copier::serve(&become_companion(c"mcpfence-copier")?)?
        }
    }
    Ok(ExitCode::SUCCESS)
}
