//! What the host calls a path in a container.

use serde::{Deserialize, Serialize};

use crate::lexical::{below, tidy};

/// A folder or a file that is mounted in a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub inside: String,
    /// The paths by which the host reaches it. A container's own tmpfs has none.
    pub outside: Vec<String>,
}

impl Mount {
    /// The one that a tidy path lies in. Of two at one place, the later hides the earlier.
    pub fn holding<'a>(mounts: &'a [Self], path: &str) -> Option<&'a Self> {
        let above = mounts.iter().filter(|it| below(&it.inside, path).is_some());
        above.max_by_key(|mount| mount.inside.len())
    }

    /// For a path that lies in it.
    pub fn on_host(&self, path: &str) -> Vec<String> {
        let rest = below(&self.inside, path).unwrap_or_default();
        let paths = self.outside.iter().map(|top| tidy(&format!("{top}{rest}")));
        paths.collect()
    }
}
