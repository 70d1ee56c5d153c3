//! The policy language.
//!
//! [`load`] checks files and compiles them. [`Policy::select`] picks those that apply to a
//! session, and [`Selection::evaluate`] gives each one's ruling on a call. [`settle`] makes one
//! verdict of them, against the daemon's counters and approvals or those of a [`Simulator`].

mod compare;
mod compile;
mod condition;
mod confine;
mod counters;
mod definition;
mod diagnostic;
mod document;
pub mod draft;
mod evaluate;
mod example;
mod explain;
mod file;
mod finding;
mod glob;
mod identity;
mod inspect;
mod limit;
mod load;
mod number;
mod rate;
mod rule_id;
mod selection;
mod settlement;
mod simulate;
mod standing;
mod syntax;
#[cfg(test)]
mod tests;
mod who;

use std::sync::Arc;

pub use compare::{Seen, SeenServer, SeenTool, argument_names};
pub use compile::looks_like_mistake;
pub use condition::{Arguments, Facts, KeptArguments, Mount, Origins, Tops};
pub use confine::{Confine, FileRights, Place};
pub use counters::{Counters, Owner, Owners, Window};
pub use definition::Definition;
pub use diagnostic::{Diagnostic, Severity};
pub use document::{Scope, schema};
pub use evaluate::{Evaluation, Request, Ruling};
pub use example::{Example, ExampleArgs};
pub use explain::{ConditionTrace, Explanation, FileTrace, ResultTrace, Step};
pub use file::File;
pub(crate) use finding::denial_of_result;
pub use finding::{Finding, Retry};
pub use limit::{Charge, Counter, Limit};
pub use load::{Entry, Loaded, load, load_in};
pub use number::Amount;
pub use rule_id::RuleId;
pub use selection::Selection;
pub use settlement::{Ledger, Objection, Settlement, settle};
pub use simulate::Simulator;
pub use standing::{Standing, ToolVerdict};
pub use syntax::{At, JsonText, MAX_FILE_BYTES, Source, decode, parse};

/// Any number of files. With none, everything is allowed.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    files: Vec<Arc<File>>,
    hash: Option<String>,
}

impl Policy {
    pub fn files(&self) -> &[Arc<File>] {
        &self.files
    }

    /// Names the files' content. Absent if there is no file.
    pub fn hash(&self) -> Option<&str> {
        self.hash.as_deref()
    }

    /// The files of both. A call must pass each file, so neither can loosen the other.
    pub fn joined(&self, other: &Self) -> Self {
        let hashes = Vec::from_iter(self.hash().into_iter().chain(other.hash()));
        Self {
            files: [self.files(), other.files()].concat(),
            hash: Some(hashes.join("+")).filter(|hash| !hash.is_empty()),
        }
    }
}
