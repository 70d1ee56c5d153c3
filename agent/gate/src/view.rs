//! What `status` and the metrics say about the kernel side.

use std::sync::Arc;
use std::time::Duration;

use mcpfence_link::message::{Ask, MonitorStatus};

use crate::capture::Capture;
use crate::capture::hello::HostedCapture;
use crate::control::{DaemonStatus, DaemonView};
use crate::hosted::HostedSettings;

/// The event loop waits for the answer, and the metrics port is open while the monitor hangs.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct KernelView {
    pub scope: String,
    pub monitor_pid: u32,
    pub capture: Arc<Capture>,
    pub hosted: Arc<HostedCapture>,
}

impl DaemonView for KernelView {
    fn status(&self) -> DaemonStatus {
        let capture = &self.capture;
        let mut warnings = Vec::new();
        let monitor = match capture
            .monitor
            .ask_for_socket::<MonitorStatus>(&Ask::Status, PATIENCE)
        {
            Ok((status, _)) => {
                if !status.has_guardian {
                    warnings.push(
                        "the guardian has died, so a crash could leave servers stopped: restart"
                            .to_owned(),
                    );
                }
                if let Some(error) = &status.hosted_error {
                    warnings.push(format!(
                        "connections to hosted servers are not seen: {error}\nto accept that, set `watch = false` under [hosted]"
                    ));
                }
                status
            }
            Err(error) => {
                warnings.push(format!("the monitor does not answer: {error}"));
                MonitorStatus::default()
            }
        };
        let hold_time = capture.hold_time.lock().clone();
        let kernel_losses = [
            ("hold", monitor.losses.holds),
            ("watch", monitor.losses.watches),
            ("skipped", monitor.losses.skipped),
            ("hosted", monitor.lost_contacts),
            ("child", monitor.lost_children),
        ];
        let maps = [
            ("holds", monitor.holds_open),
            ("watched", monitor.watched),
            ("http_connections", capture.http.connection_count() as u64),
            ("dismissed", monitor.dismissed_channels),
        ];
        DaemonStatus {
            warnings,
            scope: self.scope.clone(),
            holds: hold_time.count(),
            holds_open: monitor.holds_open,
            dismissed: monitor.dismissed,
            hold_time,
            watched: monitor.watched,
            kernel_losses: kernel_losses
                .map(|(name, count)| (name.to_owned(), count))
                .into(),
            maps: maps.map(|(name, count)| (name.to_owned(), count)).into(),
            listeners: capture.http.listeners().governed(),
            gate_pid: std::process::id(),
            gate_restarts: monitor.gate_restarts,
        }
    }

    fn hosted_settings(&self) -> HostedSettings {
        self.hosted.settings.clone()
    }

    fn pid(&self) -> u32 {
        self.monitor_pid
    }
}
