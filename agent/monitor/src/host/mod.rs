//! What the gate may learn about a process that it has been offered.

pub(crate) mod facts;
pub(crate) mod paths;
pub(crate) mod relations;
