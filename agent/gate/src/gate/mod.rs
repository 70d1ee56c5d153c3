//! The gate as a process: its start, the monitor's notices, and its stop.

mod notices;
mod parts;
mod process;

pub use process::serve;
