//! What the monitor tells the gate about a container.

use serde::{Deserialize, Serialize};

/// A user who runs an engine without root chooses all of it, as they choose a command line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerFacts {
    pub id: String,
    pub name: Option<String>,
    /// As the engine keeps it, with any registry and tag.
    pub image: Option<String>,
    /// The digest by which the engine knows that image.
    pub image_id: Option<String>,
    /// As the cgroup names it.
    pub pod: Option<String>,
    /// The process is the container's first, or descends from that, and came of no `exec`.
    pub is_main: bool,
}

/// Stands for the standard streams of a container, or of one `exec` in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamsId(pub String);

/// A mount in a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountFacts {
    pub inside: String,
    /// The paths by which the host reaches the same folder.
    pub outside: Vec<String>,
}
