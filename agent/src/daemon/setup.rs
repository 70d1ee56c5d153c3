//! Picks out of the configuration what the monitor must know.

use std::path::PathBuf;

use anyhow::Result;
use mcpfence_gate::OnFailure;
use mcpfence_gate::config::ConfigSource;
use mcpfence_link::ipc;
use mcpfence_monitor::MonitorSettings;
use mcpfence_monitor::sys::cgroup::Scope;

pub(crate) struct DaemonSetup {
    pub config: ConfigSource,
    pub policy: Option<PathBuf>,
}

impl DaemonSetup {
    pub fn into_settings(
        self,
        socket: PathBuf,
        scope: Scope,
        fails_closed: bool,
    ) -> Result<MonitorSettings> {
        let config = self.config.parse()?;
        Ok(MonitorSettings {
            scope,
            fails_closed,
            kills_on_failure: config.capture.on_failure == OnFailure::Kill,
            holds_per_second: config.capture.holds_per_second,
            sessions_per_user: config.capture.sessions_per_user,
            exempt: config.capture.exempt,
            discovers_http: config.http.discover,
            http_ports: config.http.ports.iter().map(|port| port.get()).collect(),
            known_hosts: config.hosted.watched_hosts(),
            held_hosts: config.hosted.held_hosts(),
            denied_hosts: config.hosted.denied_hosts(),
            reads_client_settings: config.hosted.read_client_settings,
            control_socket: socket,
            metrics_address: config.control.metrics_listen,
            policy: self.policy,
            files: [
                config.judge.files(),
                config.hosted.files(),
                config.export.files(),
                config.bundle.files(),
            ]
            .concat(),
            fleet_socket: config.judge.fleet_socket(),
            gate_settings: ipc::encode(&self.config)?,
        })
    }
}
