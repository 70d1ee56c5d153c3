//! The `[capture]` section of the configuration.

use bytesize::ByteSize;
use mcpfence_core::json::MAX_DEPTH;
use mcpfence_core::session::Limits;
use serde::Deserialize;

// The size of the kernel's table, and of its keys.
const MAX_EXEMPT: usize = 1024;
const EXEMPT_KEY_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaptureSettings {
    pub on_failure: OnFailure,
    /// For each user.
    pub holds_per_second: u32,
    pub sessions_per_user: usize,
    /// For the messages of all of one user's stdio sessions together.
    pub memory_per_user: ByteSize,
    pub max_message_size: ByteSize,
    pub max_message_depth: usize,
    /// Programs that are never held: absolute paths or file names.
    pub exempt: Vec<String>,
}

/// What happens to a server that cannot be spliced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Release,
    Kill,
}

impl Default for CaptureSettings {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            on_failure: OnFailure::default(),
            holds_per_second: 2000,
            sessions_per_user: 4096,
            memory_per_user: ByteSize::mib(256),
            max_message_size: ByteSize(limits.max_message_bytes as u64),
            max_message_depth: limits.max_depth,
            exempt: Vec::new(),
        }
    }
}

impl CaptureSettings {
    pub fn limits(&self) -> Limits {
        Limits {
            max_message_bytes: self.max_message_size.as_u64() as usize,
            max_depth: self.max_message_depth,
        }
    }

    /// Zero often means "no limit", and here it would leave every server ungoverned.
    pub fn check(&self) -> Result<(), String> {
        let numbers = [
            ("holds_per_second", self.holds_per_second.into()),
            ("sessions_per_user", self.sessions_per_user as u64),
            ("memory_per_user", self.memory_per_user.as_u64()),
            ("max_message_size", self.max_message_size.as_u64()),
            ("max_message_depth", self.max_message_depth as u64),
        ];
        if let Some((name, _)) = numbers.iter().find(|(_, value)| *value == 0) {
            return Err(format!("[capture] {name} must be above zero"));
        }
        if self.max_message_depth > MAX_DEPTH {
            return Err(format!(
                "[capture] max_message_depth is at most {MAX_DEPTH}"
            ));
        }
        if self.exempt.len() > MAX_EXEMPT {
            return Err(format!(
                "[capture] exempt has more than {MAX_EXEMPT} entries"
            ));
        }
        for program in &self.exempt {
            let is_relative = program.contains('/') && !program.starts_with('/');
            let is_other_kind = program.contains(['*', ':']) || program.trim() != program;
            if is_relative || is_other_kind || !(1..EXEMPT_KEY_BYTES).contains(&program.len()) {
                return Err(format!(
                    "[capture] exempt takes absolute paths or file names of up to 255 bytes, \
                     with no globs, and {program:?} is neither"
                ));
            }
        }
        Ok(())
    }
}
