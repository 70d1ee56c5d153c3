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
    /// Does nothing unless built with the `crash-points` feature.
    pub fn reach(self) {
        let is_chosen = |name: String| name == NAMES[self as usize];
        if cfg!(feature = "crash-points") && std::env::var("MCPFENCE_CRASH_AT").is_ok_and(is_chosen)
        {
            let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
        }
    }
}
