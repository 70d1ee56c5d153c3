//! What passes between the monitor, which is root, and the gate, which parses the traffic.
//!
//! | Messages | From | Go over |
//! |---|---|---|
//! | [`message::Notice`] | monitor | the main socket, which is the gate's standard input |
//! | [`message::GateReport`] | gate | the main socket |
//! | [`message::Ask`], each with its answer | gate | any of a pool of sockets |
//! | [`hold::HoldAsk`], each with its answer | gate | a socket that lasts for one hold |
//!
//! Descriptors pass only from the monitor to the gate.

#[allow(unsafe_code)]
pub mod cells;
pub mod channel;
pub mod code;
pub mod confine;
pub mod container;
pub mod effects;
pub mod hold;
pub mod homes;
pub mod http;
pub mod ipc;
#[allow(unsafe_code)]
pub mod memory;
pub mod message;
pub mod paths;
pub mod policy_files;
pub mod process;
pub mod session;
pub mod spin;
pub mod thread;
