//! Reads a tool's annotations. They are the server's word, so they only ever tighten a class.

use super::words::WordList;
use super::{Class, Reading};
use crate::json::Json;

/// In a shorter list, a hint on every tool may well be true of each.
const MIN_TOOLS: usize = 5;

/// Verbs that add or edit. The protocol sets `destructiveHint` on any change that is not purely an
/// addition, and by default.
static EDITING: WordList = WordList::new(
    "update edit write move upsert patch modify rename set change create add insert append copy \
     upload link assign transition toggle enable disable send post reply comment convert",
);

/// The hints that a list puts on nearly every tool, and that so say nothing about any one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlanketHints {
    reads: bool,
    changes: bool,
    destroys: bool,
}

impl BlanketHints {
    /// `tools` is the array of one `tools/list` result.
    pub fn of(tools: Json<'_>) -> Self {
        let mut all = 0;
        let mut reading = 0;
        let mut changing = 0;
        let mut destroying = 0;
        for tool in tools.items() {
            let hints = Hints::of(tool.get("annotations"), Self::default());
            all += 1;
            reading += usize::from(hints.reads);
            changing += usize::from(hints.changes);
            destroying += usize::from(hints.destroys);
        }
        Self {
            reads: is_nearly_all(reading, all),
            changes: is_nearly_all(changing, all),
            // The protocol gives `destructiveHint` no meaning on a read-only tool.
            destroys: is_nearly_all(destroying, all - reading),
        }
    }
}

fn is_nearly_all(count: usize, total: usize) -> bool {
    count >= MIN_TOOLS && count * 10 >= total * 9
}

/// What one tool's annotations claim.
#[derive(Clone, Copy, Default)]
pub(super) struct Hints {
    reads: bool,
    changes: bool,
    destroys: bool,
}

impl Hints {
    pub fn of(annotations: Option<Json<'_>>, blanket: BlanketHints) -> Self {
        let Some(annotations) = annotations else {
            return Self::default();
        };
        // The Python SDK saves a list with its own names for the keys.
        let read_only = hint(annotations, ["readOnlyHint", "read_only_hint"]);
        let reads = read_only == Some(true);
        let destroys =
            !reads && hint(annotations, ["destructiveHint", "destructive_hint"]) == Some(true);
        Self {
            reads: reads && !blanket.reads,
            changes: (destroys || read_only == Some(false)) && !blanket.changes,
            destroys: destroys && !blanket.destroys,
        }
    }

    /// A reading at least as careful as `class`. A hint never replaces `execute` or `financial`:
    /// the tool would slip out of rules on those classes.
    pub fn tighten(self, name: &[&str], class: Option<Class>) -> Option<Reading> {
        match class {
            Some(Class::Execute | Class::Financial) => None,
            Some(Class::Write) if EDITING.has_any(name) => None,
            _ if self.destroys => Some(Reading::sure(
                Class::Destructive,
                "annotated destructiveHint: true".into(),
            )),
            Some(Class::Read) if self.changes => Some(Reading::sure(
                Class::Write,
                "annotated as not read-only".into(),
            )),
            _ => None,
        }
    }

    /// Whether they fit `class`, or `None` if they claim nothing.
    pub fn agree_with(self, class: Class) -> Option<bool> {
        if self.reads || self.changes {
            return Some(self.reads == (class == Class::Read));
        }
        None
    }
}

fn hint(annotations: Json<'_>, keys: [&str; 2]) -> Option<bool> {
    keys.iter().find_map(|key| annotations.get(key)?.as_bool())
}
