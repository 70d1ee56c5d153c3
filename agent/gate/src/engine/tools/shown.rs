//! Which of its server's tools a session was shown, so that we can tell when that is out of date.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Room for about a thousand tools. A change to the others goes unannounced.
const MAX_BYTES: usize = 64 << 10;
const BYTES_PER_ENTRY: usize = 40;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ShownTools {
    /// The server has told the client to expect word of changes.
    pub list_changed_capability: bool,
    tools: BTreeMap<String, bool>,
    bytes: usize,
}

impl ShownTools {
    pub(crate) fn is_empty(&self) -> bool {
        self.tools.is_empty() && !self.list_changed_capability
    }

    pub(crate) fn note(&mut self, name: &str, is_shown: bool) {
        let bytes = self.bytes + name.len() + BYTES_PER_ENTRY;
        if let Some(known) = self.tools.get_mut(name) {
            *known = is_shown;
        } else if bytes <= MAX_BYTES {
            self.tools.insert(name.to_owned(), is_shown);
            self.bytes = bytes;
        }
    }

    /// Returns whether the answer for any tool differs from the last one.
    pub(crate) fn update(&mut self, is_shown: impl Fn(&str) -> bool) -> bool {
        let mut has_changed = false;
        for (name, known) in &mut self.tools {
            let now = is_shown(name);
            has_changed |= std::mem::replace(known, now) != now;
        }
        has_changed
    }
}
