//! What the kernel programs and the daemon share, and the byte matcher, which the host can test.
//!
//! Every type here crosses the kernel boundary as raw bytes, so it has only integer fields and no
//! padding.

#![no_std]

pub mod hosted;
pub mod http;
pub mod matcher;
pub mod tree;
pub mod types;

/// Programs that build pipelines and, with job control, notice when a child stops.
pub const SHELLS: [&str; 9] = [
    "sh", "ash", "bash", "dash", "fish", "ksh", "ksh93", "tcsh", "zsh",
];
