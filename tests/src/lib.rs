//! The harness of the end-to-end tests. docs/testing.md shows how a test is put together.
//!
//! Anything that goes wrong panics, and a failing test prints the logs of its sandbox.

mod actor;
mod certificate;
mod cgroup;
mod client;
pub mod collector;
mod daemon;
pub mod fixture;
mod hosted;
mod isolation;
mod lines;
mod message;
mod network;
pub mod process;
mod sandbox;
mod sdk;
mod server;
mod session;
mod trail;
mod usage;
mod users;
mod wait;

pub use actor::{Actor, Finished, run};
pub use cgroup::Cgroup;
pub use client::{Channel, Client};
pub use daemon::{Daemon, DaemonBuilder};
pub use hosted::{HOSTED_NAME, HostedSite};
pub use lines::Lines;
pub use message::{
    PLACEHOLDER, Reply, SECRET, call, initialize, json_lines, line, modern, new_tools, request,
};
pub use network::Network;
pub use sandbox::{Sandbox, cache_dir, repository};
pub use sdk::{Sdk, SdkClient};
pub use serde_json::{Value, json};
pub use server::Server;
pub use session::Session;
pub use trail::Trail;
pub use users::{ROOT, USER_A, USER_APPROVER, USER_AUDITOR, USER_B, User};
pub use wait::{DEADLINE, parallel, wait_for, wait_until};
