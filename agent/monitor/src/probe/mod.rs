//! Loads the kernel programs, and reads their events and tables. The only user of aya.

mod btf;
mod events;
mod http;
mod load;
mod object;
mod requirements;
mod scan;
mod setup;
mod tables;

pub(crate) use events::Events;
pub(crate) use http::HttpProbe;
pub use load::Probe;
pub(crate) use load::attachments;
pub use requirements::{REQUIREMENTS, Requirement, check_requirements};
pub(crate) use scan::Scanner;
pub(crate) use tables::{Fed, Holds, Lease, OldTables, Tables, layout, now};
