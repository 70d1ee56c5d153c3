//! Where the service keeps its things.

pub const SERVICE: &str = "mcpfence.service";
pub const BINARY: &str = "/usr/local/bin/mcpfence";
pub const CONFIG_DIR: &str = "/etc/mcpfence";
pub const POLICY_DIR: &str = "/etc/mcpfence/policy.d";
pub const STATE_DIR: &str = "/var/lib/mcpfence";
pub const SOCKET: &str = "/run/mcpfence/control.sock";
