//! Loads the kernel programs, and reads their events and tables. The only user of aya.

mod btf;
mod effects;
mod events;
mod hosted;
mod http;
mod load;
mod object;
mod old_kernel;
mod path_uses;
mod requirements;
mod scan;
mod setup;
mod tables;
mod trees;

pub(crate) use effects::EffectRing;
pub use events::Events;
pub(crate) use hosted::{Contacts, HostedProbe};
pub(crate) use http::HttpProbe;
pub use load::Probe;
pub(crate) use load::attachments;
pub use requirements::{REQUIREMENTS, Requirement, check_pid_namespace, check_requirements};
pub use scan::Scanner;
pub use tables::{Fed, Holds, Lease, Tables, now};
pub(crate) use tables::{OldTables, can_take_over, layout};
pub(crate) use trees::Trees;
