//! The kernel's side of HTTP: its tables of listeners and connections, and the steering.

mod attach;
mod census;
mod tables;

pub(crate) use tables::HttpProbe;
