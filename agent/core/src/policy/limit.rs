//! Limits, and what one call costs against them.

use std::borrow::Cow;

use super::RuleId;
use super::condition::Path;
use super::document::Scope;
use super::finding::{Finding, Retry};
use super::number::Amount;

/// The words for a window, in seconds.
pub(super) const WINDOWS: [(&str, u32); 3] = [("minute", 60), ("hour", 3600), ("day", 86_400)];

#[derive(Debug)]
pub struct Limit {
    pub id: RuleId,
    pub max: Amount,
    /// In seconds.
    pub window: u32,
    /// A position among the file's counters.
    pub(super) counter: usize,
    pub(super) increment: Increment,
    pub(super) message: Option<String>,
}

impl Limit {
    fn default_message(&self) -> String {
        let unit = match &self.increment {
            Increment::Fixed(Amount::ONE) if self.max == Amount::ONE => " call".into(),
            Increment::Fixed(Amount::ONE) => " calls".into(),
            Increment::Fixed(_) => String::new(),
            Increment::From(path) => format!(" in {}", path.text),
        };
        let span = match WINDOWS.iter().find(|(_, seconds)| *seconds == self.window) {
            Some((word, _)) => (*word).into(),
            None => format!("{} seconds", self.window),
        };
        let max = self.max;
        format!("This would pass the limit of {max}{unit} per {span}.")
    }
}

#[derive(Debug)]
pub(super) enum Increment {
    Fixed(Amount),
    From(Path),
}

#[derive(Debug)]
pub struct Counter {
    pub name: String,
    /// The mode, the file and the name. Counts are stored under it, so they outlive a reload.
    pub key: String,
    pub scope: Scope,
    /// Those of every limit that reads it.
    pub windows: Vec<u32>,
    /// Each tool counts apart, under the key, a blank and its name.
    pub per_tool: bool,
}

/// What a call would add to one counter, and a limit that this must stay within.
#[derive(Clone, Debug)]
pub struct Charge<'a> {
    pub limit: &'a Limit,
    pub counter: &'a Counter,
    pub key: Cow<'a, str>,
    pub amount: Amount,
    /// An earlier charge of this call adds to the same counter, so this one only checks.
    pub repeats: bool,
}

impl<'a> Charge<'a> {
    /// The denial for a call that must wait this long for room; `None` if there never will be.
    pub fn refusal(&self, wait_seconds: Option<u64>) -> Finding<'a> {
        let limit = self.limit;
        let reason = match &limit.message {
            Some(message) => Cow::Borrowed(message.as_str()),
            None => Cow::Owned(limit.default_message()),
        };
        let retry = match (wait_seconds, &limit.increment) {
            (Some(wait), _) => Retry::AfterSeconds(wait),
            (None, Increment::From(_)) => Retry::WithOtherArguments,
            (None, Increment::Fixed(_)) => Retry::Never,
        };
        Finding::new(&limit.id, reason, retry)
    }
}
