//! The gate's engine, and the same questions about paths for the commands that need no daemon.

pub use mcpfence_gate::engine::*;
use mcpfence_monitor::Root;

/// Where an absolute path leads for this process.
pub fn resolve_here(path: &str) -> Option<String> {
    Root::own()?.resolve(path)
}

/// What `${project}` would be for a server that was started here.
pub fn project_here() -> Option<String> {
    let directory = std::env::current_dir().ok()?;
    let home = std::env::var("HOME").ok();
    repository(
        &OwnFiles(Root::own()?),
        directory.to_str()?,
        home.as_deref(),
    )
}

struct OwnFiles(Root);

impl Files for OwnFiles {
    fn resolve(&self, path: &str) -> Option<String> {
        self.0.resolve(path)
    }

    fn has(&self, path: &str) -> bool {
        self.0.has(path)
    }
}
