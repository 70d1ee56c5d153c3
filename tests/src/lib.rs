//! The harness of the end-to-end tests.
//!
//! Anything that goes wrong panics, and a failing test prints the logs of its sandbox.
//!
//! Each test has a cgroup, which is the daemon's whole scope, and a network namespace with only
//! loopback. Its mount namespace has its files on a tmpfs, an empty `/run`, and its own accounts
//! and sudo rules. Its processes are killed when it ends.
//!
//! ```text
//! let sandbox = Sandbox::new();
//! let daemon = sandbox.daemon().policy("{ version: '1', default: deny }").start();
//! let server = sandbox.fixture();
//! let mut session = sandbox.user(USER_A).connect(&server).initialize();
//!
//! session.call("delete", json!({})).denied();
//!
//! assert_eq!(server.calls_of("delete"), 0);
//! assert_eq!(daemon.trail().verdicts(), ["delete deny"]);
//! ```
//!
//! | Type | Is |
//! |---|---|
//! | `Sandbox` | the test's cgroups, files and namespaces; make it first |
//! | `Actor` | a user in a cgroup, from `sandbox.user(..)` or `sandbox.outside(..)`; it starts commands and clients |
//! | `Daemon` | the daemon, to query, signal or restart |
//! | `Server` | a command line: a reference server, or the fixture, which logs every byte that it reads |
//! | `Session` | a raw client's channels, for control of every byte |
//! | `SdkClient` | an official TypeScript, Python or Rust client |
//! | `Network` | a second host |
//!
//! Wait on a condition with `wait_until`, never for a fixed time. Every wait has a deadline of a
//! minute. Where the daemon races another process, either decide the race with
//! `daemon.while_stopped`, or assert what holds whoever wins.
//!
//! Each race in the `stdio` suite runs 200 times. Cases that a proxy could get wrong run four
//! times: over pipes and over sockets, without the daemon and with it.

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
