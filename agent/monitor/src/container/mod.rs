//! Which container a process is in, and which one an engine's client is attached to.
//!
//! It all comes from /proc and from the engines' files. No engine is asked, so none can delay us.

mod cgroup;
mod docker;
mod keeper;
mod lookup;
pub(crate) mod mounts;
mod podman;

pub(crate) use lookup::{attached_to, describe, is_engine_client, may_be_in_one, streams_behind};
