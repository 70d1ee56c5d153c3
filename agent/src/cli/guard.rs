//! `mcpfence guard`, which only the daemon starts.

use std::process::ExitCode;

pub fn run() -> anyhow::Result<ExitCode> {
    super::daemon::start_logging(tracing::Level::WARN);
    crate::daemon::guardian::serve()?;
    Ok(ExitCode::SUCCESS)
}
