//! Turns the kernel's events into sessions and connections for the gate.
//!
//! A splice replaces every descriptor for the old channels, and keeps `O_NONBLOCK`, close-on-exec
//! and epoll registrations. Signals are blocked meanwhile, and delivered afterwards.
//!
//! | Hard case | What is done |
//! |---|---|
//! | A signal overtakes SIGSTOP | The read is rewound inside the signal frame. |
//! | Several threads read | Every read is held until the swap ends, and each is rewound. |
//! | sudo or su stops when its child does | It is continued, and watched for five seconds. |
//! | A shell runs the server as a job, and would take a stop for Ctrl-Z | No signal is sent, so the first read is an `escaped` miss. |
//! | Nothing in the held bytes is allowed | The server reads one space, since an empty read kills servers that polled first. |
//! | The server has a seccomp filter, or no descriptor to spare | The filter is suspended, or the limit lifted, for the splice. |
//! | The stop cuts a blocking write short | We write the rest, and the server sees a full count. |
//! | Others share the old channel | Its flags never change, and it stays watched for the next server. |
//! | A thread does not stop within five seconds | It is a `splice_failed` miss. |
//! | The gate dies three times on one hold | The server runs on with an `escaped` miss. Under `run` it is killed. |
//!
//! One user can have 64 holds being spliced and 1,024 waiting.

pub(crate) mod dispatch;
mod exchange;
mod freeze;
mod held;
mod hello;
mod http;
mod inject;
mod inspect;
mod landlocking;
mod plan;
mod queue;
pub(crate) mod rehearsal;
pub(crate) mod restrict;
mod resume;
mod rewind;
mod splice;
mod stdio;
mod step;
mod surgery;
pub mod sweep;
mod take;
mod takeover;
mod topology;
pub(crate) mod turns;
mod undo_log;
pub(crate) mod wrappers;
