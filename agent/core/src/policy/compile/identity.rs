//! Compiles `identity`, and the `version` of a `match`.

use std::collections::BTreeSet;

use super::compiler::Compiler;
use crate::code::{Level, VersionRange, parse_digest};
use crate::json::{Json, Kind};
use crate::policy::document::WrittenIdentity;
use crate::policy::file::IdentityRule;
use crate::policy::{At, JsonText};

impl Compiler {
    pub(super) fn identity(&mut self, written: &At<WrittenIdentity>) -> IdentityRule {
        let mut digests = BTreeSet::new();
        for text in written.digests.iter().flatten() {
            match parse_digest(text) {
                Some(digest) => _ = digests.insert(digest),
                None => {
                    let fix = "write sha256: and 64 hex digits, as `mcpfence record` shows it";
                    self.error_at(text.place(), "this is no digest", fix);
                }
            }
        }
        let level = written.level.unwrap_or(Level::Approved);
        if level == Level::Approved && written.digests.iter().all(Vec::is_empty) {
            let message = "with no `digests`, no code is approved";
            let fix = "list some, or write `level: consistent` or `level: system`";
            self.error_at(written.place(), message, fix);
        }
        self.file.reads_code = true;
        IdentityRule {
            id: self.id("/identity", written.place()),
            level,
            digests,
        }
    }

    pub(super) fn version_range(&mut self, written: &At<JsonText>) -> VersionRange {
        self.file.reads_code = true;
        let mut range = VersionRange::default();
        let Ok(json) = Json::parse(written.0.as_bytes()) else {
            return range;
        };
        let items = match json.kind() {
            Kind::Array if json.items().next().is_some() => json.items().collect(),
            _ => vec![json],
        };
        for item in items {
            // A number keeps its digits, so 1.10 is not 1.1.
            let text = item.as_str().unwrap_or(item.raw().into());
            if let Err(word) = range.add(&text) {
                let message = format!("`{word}` is no version or range");
                let fix = r#"write it as "1.0.16", "1.2.*" or ">=1.2 <1.4""#;
                self.error_at(written.place(), message, fix);
            }
        }
        range
    }
}
