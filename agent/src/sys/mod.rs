//! The operating system's interfaces, and the only home of unsafe code in this crate.

pub mod accounts;
#[allow(unsafe_code)]
pub mod alarm;
pub mod arch;
pub mod cgroup;
pub mod channel;
#[allow(unsafe_code)]
pub mod launch;
pub mod letters;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
pub mod peer;
#[allow(unsafe_code)]
mod plain_data;
pub mod process;
pub mod procfs;
#[allow(unsafe_code)]
pub mod ptrace;
pub mod random;
pub mod sock_diag;
pub mod spin;
#[allow(unsafe_code)]
pub mod systemd;
#[allow(unsafe_code)]
pub mod tcp;

pub use plain_data::Plain;
