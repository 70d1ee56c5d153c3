//! What the examination of every hold shares.

use std::sync::Arc;

use mcpfence_core::histogram::Histogram;
use mcpfence_core::judge::Judges;
use parking_lot::Mutex;

use super::attachments::Attachments;
use super::doubts::Doubts;
use super::settings::CaptureSettings;
use crate::engine::Engine;
use crate::identify::Identifier;
use crate::monitor::MonitorClient;
use crate::relay::http::HttpRelay;
use crate::relay::stdio::{SessionStore, StdioRelay};

pub(crate) struct Capture {
    pub settings: CaptureSettings,
    pub monitor: Arc<MonitorClient>,
    pub judges: Arc<dyn Judges>,
    pub engine: Engine,
    pub identifier: Arc<Identifier>,
    pub stdio: StdioRelay,
    pub http: Arc<HttpRelay>,
    pub store: Arc<SessionStore>,
    pub hold_time: Mutex<Histogram>,
    pub doubts: Doubts,
    pub attachments: Attachments,
}
