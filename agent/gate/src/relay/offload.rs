//! Keeps heavy work off the event loops, which many sessions share.
//!
//! A request is heavy by its size. For a reply, the reader in `mcpfence_core::session` knows.

use tokio::task::JoinError;

/// Judging more than this at once would keep other sessions waiting.
pub(super) const MAX_INLINE_BYTES: usize = 64 << 10;

/// Runs a heavy job on a worker thread, and any other right here.
pub(super) async fn run<T: Send + 'static>(
    is_heavy: bool,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    if is_heavy {
        tokio::task::spawn_blocking(job).await
    } else {
        Ok(job())
    }
}
