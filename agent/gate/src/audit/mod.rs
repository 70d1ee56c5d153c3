//! The audit trail on disk: one writer, and readers that need no daemon.

mod files;
mod lines;
mod loss;
pub(crate) mod merge;
mod prune;
mod query;
mod recover;
mod scan;
mod settings;
mod shared;
mod shares;
pub mod stats;
#[cfg(test)]
mod tests;
mod trail;
mod upkeep;
pub(crate) mod usage;
pub mod verify;
mod writer;

pub use query::{Query, QueryError};
pub use recover::{Ending, LastRun, OpenError};
pub use scan::{Extent, Progress, Scan, ScanError};
pub use settings::Settings;
pub use trail::{Health, Trail, append};
