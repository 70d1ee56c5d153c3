//! The part of mcpfence that reads the traffic. It runs with no rights, and asks the monitor for
//! whatever takes root.
//!
//! A call goes through [`relay`], [`engine`] and [`audit`], and is queried through [`control`].
//!
//! A session's first call takes all of these steps. Later ones start at step 6.
//!
//! | | File | Does |
//! |---|---|---|
//! | 1 | `programs/stdio.rs` in `agent-ebpf` | Sees a read that looks like a request, and stops the process |
//! | 2 | The monitor's `capture/dispatch.rs` and `stdio.rs` | Freeze the process, and send the gate the bytes |
//! | 3 | `capture/stdio.rs` | Decides whether it is a server with a client |
//! | 4 | The monitor's `capture/splice.rs` | Has the server make new channels, and sends the gate their descriptors |
//! | 5 | `capture/splice.rs` | Passes the held bytes through steps 7 to 10, and has the monitor swap the channels |
//! | 6 | `relay/stdio/carrier.rs` | Reads from the client, and writes to the server what step 7 gives back |
//! | 7 | `relay/stdio/flow.rs`, and `session/stdio.rs` and `admit.rs` in `core` | Cut the bytes into messages, and pick out the calls |
//! | 8 | `engine/judge.rs` and `decide.rs` | Evaluate the rules, with `policy/evaluate.rs` in `core` |
//! | 9 | `engine/ledger.rs` | Charges limits and finds approvals |
//! | 10 | `audit/trail.rs` | Writes the line, before the call goes on |
//!
//! An HTTP call passes through `relay/http` in place of steps 6 and 7. A hosted server's connection
//! joins that relay after `capture/hello.rs` in both processes, and `hosted/tls.rs`.

#![forbid(unsafe_code)]

pub mod accounts;
pub mod audit;
mod capture;
pub mod client_settings;
pub mod code;
pub mod config;
mod container;
pub mod control;
pub mod copier;
mod crypto;
pub mod engine;
pub mod export;
mod gate;
pub mod hosted;
mod identify;
mod lent_thread;
mod monitor;
pub mod relay;
mod sandbox;
pub mod signature;
pub mod tally;
mod view;
mod web;

pub use capture::{CaptureSettings, OnFailure};
pub use gate::serve;
