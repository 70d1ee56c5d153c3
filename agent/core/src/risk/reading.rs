//! One guess at a class, with its evidence.

use super::Class;

/// What one part of a tool's definition suggests.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub class: Class,
    /// The words could be meant another way, as in `build_status` or "Generate a report".
    pub doubtful: bool,
    pub why: String,
}

impl Reading {
    pub fn sure(class: Class, why: String) -> Self {
        Self {
            class,
            doubtful: false,
            why,
        }
    }

    pub fn doubtful(class: Class, why: String) -> Self {
        Self {
            class,
            doubtful: true,
            why,
        }
    }

    /// The first of the most careful readings.
    pub fn strictest(readings: impl IntoIterator<Item = Self>) -> Option<Self> {
        readings
            .into_iter()
            .min_by_key(|reading| std::cmp::Reverse(reading.class))
    }
}
