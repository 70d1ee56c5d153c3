//! Applies the policy and keeps its state.

mod files;
mod process;
mod resolve;
mod settings;
mod view;

use std::path::Path;
use std::sync::Arc;

use mcpfence_core::identity::{Miss, SessionInfo};
use mcpfence_core::judge::{Judge, Judges};
use mcpfence_core::record::Recorder;

pub use files::read_policy;
pub use resolve::{project_here, resolve_here};
pub use settings::Settings;
pub use view::*;

/// A cheap handle: clones share one engine. Only the signatures are here so far.
#[derive(Clone)]
pub struct Engine(std::convert::Infallible);

/// Keeps an overlay in force until it is dropped.
pub struct Overlay(());

impl Engine {
    pub fn open(
        _policy: Option<&Path>,
        _state_dir: &Path,
        _settings: &Settings,
        _recorder: Arc<dyn Recorder>,
    ) -> anyhow::Result<Self> {
        anyhow::bail!("the policy engine is not built yet")
    }
    pub fn reload(&self, _by: &str) -> anyhow::Result<PolicyStatus> {
        match self.0 {}
    }
    pub fn overlay(&self, _cgroup: &str, _policy: &Path) -> anyhow::Result<Overlay> {
        match self.0 {}
    }
    pub fn shutdown(&self) {}
    pub fn status(&self) -> Status {
        match self.0 {}
    }
    pub fn sessions(&self, _viewer: &Viewer) -> Vec<SessionView> {
        match self.0 {}
    }
    pub fn servers(&self, _viewer: &Viewer) -> Vec<ServerView> {
        match self.0 {}
    }
    pub fn tools(&self, _viewer: &Viewer) -> Vec<ToolView> {
        match self.0 {}
    }
    pub fn limits(&self, _viewer: &Viewer) -> Vec<LimitView> {
        match self.0 {}
    }
    pub fn approvals(&self, _viewer: &Viewer) -> Vec<ApprovalView> {
        match self.0 {}
    }
    pub fn approve(
        &self,
        _id: &str,
        _by: &Viewer,
        _note: Option<&str>,
    ) -> Result<ApprovalView, ActionError> {
        match self.0 {}
    }
    pub fn reject(
        &self,
        _id: &str,
        _by: &Viewer,
        _note: Option<&str>,
    ) -> Result<ApprovalView, ActionError> {
        match self.0 {}
    }
    pub fn accept(&self, _which: &Acceptance, _by: &Viewer) -> Result<Vec<ToolView>, ActionError> {
        match self.0 {}
    }
}

impl Judges for Engine {
    fn open(&self, _info: SessionInfo) -> Box<dyn Judge> {
        match self.0 {}
    }
    fn resume(&self, _info: SessionInfo) -> Box<dyn Judge> {
        match self.0 {}
    }
    fn missed(&self, _miss: Miss) {}
}

/// What `servers` and `tools` would show, from a state directory with no daemon.
pub fn saved_inventory(
    _state_dir: &Path,
    _policy: &mcpfence_core::policy::Policy,
) -> anyhow::Result<(Vec<ServerView>, Vec<ToolView>)> {
    anyhow::bail!("the policy engine is not built yet")
}
