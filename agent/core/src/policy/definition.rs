//! A tool's definition in a form that can be pinned and compared.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::TextDiff;

use crate::json::{self, Json};

/// A larger definition is known by its hash alone.
const MAX_KEPT_BYTES: usize = 32 << 10;
const MAX_LAID_OUT_BYTES: usize = 128 << 10;
const HASH_DIGITS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub hash: String,
    /// Canonical JSON.
    pub text: Option<String>,
}

impl Definition {
    /// Key order, blanks and escapes make no difference. Nor does `_meta`, which is not shown
    /// to the model and may differ in each reply.
    pub fn of(tool: Json<'_>) -> Self {
        let mut members: Vec<_> = tool.entries().filter(|(key, _)| key != "_meta").collect();
        members.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut text = vec![b'{'];
        for (index, (key, value)) in members.into_iter().enumerate() {
            if index > 0 {
                text.push(b',');
            }
            json::quote(&key, &mut text);
            text.push(b':');
            value.canonical(&mut text);
        }
        text.push(b'}');
        Self {
            hash: blake3::hash(&text).to_hex()[..HASH_DIGITS].to_owned(),
            text: String::from_utf8(text)
                .ok()
                .filter(|text| text.len() <= MAX_KEPT_BYTES),
        }
    }

    pub fn description(&self) -> Option<String> {
        let tool = Json::parse_lenient(self.text.as_ref()?.as_bytes()).ok()?;
        Some(tool.get("description")?.as_str()?.into_owned())
    }

    pub fn argument_names(&self) -> Option<Vec<String>> {
        super::argument_names(Json::parse_lenient(self.text.as_ref()?.as_bytes()).ok()?)
    }

    /// A unified diff from this definition to a newer one. Past `patience` it is less exact.
    pub fn diff(&self, newer: &Self, patience: Duration) -> String {
        let (Some(old), Some(new)) = (&self.text, &newer.text) else {
            return format!("-{} (too large to keep)\n+{}\n", self.hash, newer.hash);
        };
        // Laying out can round numbers, and so hide the change.
        let laid_out = laid_out(old)
            .zip(laid_out(new))
            .filter(|(old, new)| old != new);
        let (old, new) = laid_out.unwrap_or_else(|| (format!("{old}\n"), format!("{new}\n")));
        TextDiff::configure()
            .timeout(patience)
            .diff_lines(&old, &new)
            .unified_diff()
            .context_radius(2)
            .to_string()
    }
}

fn laid_out(json: &str) -> Option<String> {
    let value: serde_json::Value = serde_json::from_str(json).ok()?;
    Some(format!("{value:#}\n")).filter(|text| text.len() <= MAX_LAID_OUT_BYTES)
}
