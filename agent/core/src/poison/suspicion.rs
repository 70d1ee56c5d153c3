//! One reason to distrust a definition.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::record::mask;
use crate::text;

const MAX_QUOTE_BYTES: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Sign {
    InvisibleText,
    TerminalEscape,
    HidesFromUser,
    OverridesInstructions,
    FetchesCredentials,
    SteersOtherTools,
    MimicsName,
    TooLongToCheck,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicion {
    pub sign: Sign,
    /// Short, masked and safe to print.
    pub quote: String,
}

impl Suspicion {
    pub fn new(sign: Sign, quote: &str) -> Self {
        let quote = text::printable(&mask::bounded(quote, MAX_QUOTE_BYTES)).into_owned();
        Self { sign, quote }
    }
}

impl std::fmt::Display for Suspicion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.sign, self.quote)
    }
}
