//! The steps of a splice, at each of which a test can kill the monitor.

pub const NAMES: [&str; 11] = [
    "held",
    "frozen",
    "journaled",
    "channels_made",
    "stored",
    "committed",
    "swapping",
    "swapped",
    "rewound",
    "continued",
    "released",
];

/// The same for confining a process.
pub const CONFINING_NAMES: [&str; 6] = [
    "confine_noted",
    "confine_borrowed",
    "confine_ruleset",
    "confine_thread",
    "confine_restored",
    "confine_all",
];

/// In the order of [`CONFINING_NAMES`].
#[derive(Clone, Copy)]
pub enum ConfineStep {
    Noted,
    Borrowed,
    Ruleset,
    Thread,
    Restored,
    All,
}

impl ConfineStep {
    pub fn reach(self) {
        crash_if_chosen(CONFINING_NAMES[self as usize]);
    }
}

/// In the order of [`NAMES`].
#[derive(Clone, Copy)]
pub enum SpliceStep {
    Held,
    Frozen,
    Journaled,
    ChannelsMade,
    Stored,
    Committed,
    Swapping,
    Swapped,
    Rewound,
    Continued,
    Released,
}

impl SpliceStep {
    pub fn reach(self) {
        crash_if_chosen(NAMES[self as usize]);
    }
}

/// Does nothing unless built with the `crash-points` feature.
fn crash_if_chosen(step: &str) {
    if cfg!(feature = "crash-points")
        && std::env::var("MCPFENCE_CRASH_AT").is_ok_and(|it| it == step)
    {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}
