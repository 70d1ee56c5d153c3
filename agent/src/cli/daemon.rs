//! `mcpfence daemon`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::output::{DEFAULT_SOCKET, DEFAULT_STATE_DIR};
use crate::config::ConfigSource;
use crate::daemon::service;
use crate::daemon::setup::DaemonSetup;
use crate::install::POLICY_DIR;
use mcpfence_monitor::sys::cgroup::Scope;
use mcpfence_monitor::sys::systemd;
use mcpfence_monitor::{Dirs, check_requirements};

#[derive(clap::Args)]
#[command(after_long_help = "\
One daemon uses a state directory at a time. The directory must be root's and writable by no one \
else, and is created if it is missing. It is lent to the gate's user while the daemon runs, so \
keep nothing else in it. The configuration must not be writable by everyone.

SIGHUP reloads the policy. After SIGTERM, open sessions go on ungoverned. After SIGUSR2, they and \
new servers wait up to five seconds for the next daemon.

MCPFENCE_LOG sets the log level: error, warn, info or debug.")]
pub struct Args {
    #[command(flatten)]
    rules: Rules,
    /// Where the audit trail and the counters are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    /// The control socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Govern only this cgroup v2 directory and those below it, not the whole host
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Only continue the processes that a dead daemon left stopped
    #[arg(long)]
    sweep: bool,
}

/// The options that `daemon` and `run` share.
#[derive(clap::Args)]
pub struct Rules {
    /// The configuration [default: /etc/mcpfence/config.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A policy file, or a directory of them [default: /etc/mcpfence/policy.d, if there is one]
    #[arg(long, value_name = "PATH")]
    pub policy: Option<PathBuf>,
    /// The Valkey or Redis server for limits with `scope: fleet`
    #[arg(long, value_name = "URL")]
    fleet_store: Option<String>,
}

impl Rules {
    pub fn has_settings(&self) -> bool {
        self.config.is_some() || self.fleet_store.is_some()
    }

    pub(crate) fn into_setup(self) -> Result<DaemonSetup> {
        let default = Some(PathBuf::from(POLICY_DIR)).filter(|dir| dir.exists());
        Ok(DaemonSetup {
            config: ConfigSource::read(self.config.as_deref(), self.fleet_store)?,
            policy: self.policy.or(default),
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    start_logging(Level::INFO);
    mcpfence_monitor::check_pid_namespace()?;
    // Without root, the state directory would be the first to fail, and say less.
    if !rustix::process::geteuid().is_root() {
        check_requirements()?;
    }
    let scope = Scope::new(args.cgroup.as_deref())?;
    let dirs = Dirs::claim(&args.state_dir, systemd::runtime_directory(), &scope)?;
    if !args.sweep {
        service::serve(&dirs, || {
            check_requirements()?;
            args.rules
                .into_setup()?
                .into_settings(args.socket, scope, false)
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

/// `MCPFENCE_LOG` names another level than `default`.
pub fn start_logging(default: Level) {
    let chosen = std::env::var("MCPFENCE_LOG").ok();
    let level = chosen.and_then(|name| name.parse().ok()).unwrap_or(default);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    let log = log.with_max_level(level).with_target(false);
    // A closed standard error must not panic us.
    let log = log.log_internal_errors(false);
    // Our dependencies' debug lines would drown ours.
    let only = Targets::new().with_target("mcpfence", level);
    let only = only.with_default(level.min(Level::INFO));
    // The journal has its own clock.
    let _ = match std::env::var_os("JOURNAL_STREAM") {
        Some(_) => log.without_time().finish().with(only).try_init(),
        None => log.finish().with(only).try_init(),
    };
}
