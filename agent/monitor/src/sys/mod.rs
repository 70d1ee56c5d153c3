//! The operating system's interfaces, and the only home of unsafe code in this crate.

#[allow(unsafe_code)]
pub mod alarm;
pub mod arch;
pub mod cgroup;
pub(crate) mod credentials;
#[allow(unsafe_code)]
pub(crate) mod landlock;
#[allow(unsafe_code)]
pub mod launch;
pub mod local_socket;
#[allow(unsafe_code)]
pub(crate) mod lookup_program;
pub(crate) mod network;
#[allow(unsafe_code)]
pub mod peer;
#[allow(unsafe_code)]
mod plain_data;
pub mod process;
pub mod procfs;
#[allow(unsafe_code)]
pub mod ptrace;
pub mod sock_diag;
#[allow(unsafe_code)]
pub mod systemd;
#[allow(unsafe_code)]
pub mod tcp;
#[allow(unsafe_code)]
pub(crate) mod tcp_repair;

pub use plain_data::Plain;
