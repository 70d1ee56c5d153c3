//! What the gate may learn about a process that it has been offered, and about its user.

pub(crate) mod code;
pub(crate) mod facts;
pub(crate) mod homes;
pub(crate) mod paths;
mod reader;
pub(crate) mod relations;
mod resolve;
pub(crate) mod visit;
