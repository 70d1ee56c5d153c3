//! The paths that version 0.1.0 gave to what has moved since.

pub use crate::{engine as judge, install as host};

pub mod capture {
    pub use mcpfence_gate::{CaptureSettings as Settings, OnFailure};
    pub use mcpfence_monitor::{rehearse, rehearse_seccomp, sweep};
}

pub mod probe {
    pub use mcpfence_link::message::Losses;
    pub use mcpfence_monitor::probe::*;
}

pub mod relay {
    pub mod http {
        pub use mcpfence_gate::relay::http::HttpSettings as Settings;
    }
}

pub mod sys {
    pub use mcpfence_gate::accounts;
    pub use mcpfence_link::{channel, memory, spin};
    pub use mcpfence_monitor::sys::local_socket as letters;
    pub use mcpfence_monitor::sys::*;

    pub mod random {
        pub use mcpfence_gate::relay::session_id;
    }
}
