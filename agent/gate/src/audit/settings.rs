//! The `[audit]` section of the configuration, and the limits that follow from it.

use std::time::Duration;

use bytesize::ByteSize;
use mcpfence_core::record::{KeepValues, OnFailure};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

const SMALLEST_CAP: ByteSize = ByteSize::mib(1);

/// More than the longest record.
const RECORD_ROOM: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "cap")]
    pub max_size: ByteSize,
    #[serde(deserialize_with = "duration")]
    pub max_age: Duration,
    pub on_failure: OnFailure,
    pub keep_values: KeepValues,
    #[serde(deserialize_with = "duration")]
    pub sync_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_size: ByteSize::gib(1),
            max_age: Duration::from_secs(365 * 86_400),
            on_failure: OnFailure::default(),
            keep_values: KeepValues::default(),
            sync_interval: Duration::from_secs(1),
        }
    }
}

fn cap<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let size = ByteSize::deserialize(deserializer)?;
    if size < SMALLEST_CAP {
        return Err(D::Error::custom("the smallest size is \"1MiB\""));
    }
    Ok(size)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match humantime::parse_duration(&String::deserialize(deserializer)?) {
        // Zero often means "no limit", and here it would remove every record.
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err(D::Error::custom(
            "expected a duration above zero, such as \"1s\", \"12h\" or \"90d\"",
        )),
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TrailLimits {
    pub segment_bytes: u64,
    /// Above this, pruning starts in the background.
    pub prune_bytes: u64,
    /// Above this, records wait for pruning. The rest of the cap is room for its copies.
    pub wait_bytes: u64,
    /// Shared out among the users, for their newest records.
    pub protected_bytes: u64,
    pub max_age: Duration,
    /// The longest time that one segment covers.
    pub segment_span: Duration,
}

impl TrailLimits {
    pub fn of(settings: &Settings) -> Self {
        let cap = settings.max_size.max(SMALLEST_CAP).as_u64();
        let segment_bytes = cap / 32;
        let wait_bytes = cap - 2 * segment_bytes - RECORD_ROOM;
        let prune_bytes = wait_bytes - 2 * segment_bytes;
        Self {
            segment_bytes,
            prune_bytes,
            wait_bytes,
            protected_bytes: prune_bytes / 4 * 3,
            max_age: settings.max_age,
            segment_span: settings.max_age / 16,
        }
    }
}
