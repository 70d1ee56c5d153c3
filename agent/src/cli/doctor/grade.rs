//! How a check came out.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Grade {
    Ok,
    /// mcpfence works, but covers less than it could.
    Warning,
    Failed,
    /// An earlier failure keeps it from being tried.
    Untried,
}
