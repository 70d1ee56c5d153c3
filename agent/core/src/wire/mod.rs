//! MCP's messages as bytes: finding them, reading them and writing our own.

pub mod compact;
mod framer;
mod id;
mod line;
mod list;
mod message;
mod method;
mod refuse;
pub mod reply;
mod scanner;
mod sniff;
mod summary;
mod witness;

use serde::{Deserialize, Serialize};

pub(crate) use framer::without_ending;
pub use framer::{Frame, Framer, line_pieces};
pub use id::{Id, IdKey};
pub use line::{LineKind, could_be_message, frame_body, is_harmless, is_one_request};
pub(crate) use list::ListResult;
pub use list::{filter_tools, replace_values};
pub use message::{Message, Request, Target, messages};
pub use refuse::{Flaw, Framing, MAX_BATCH, check};
pub(crate) use scanner::TextFinder;
pub use sniff::{Sniff, sniff, sniff_payload, starts_other_message};
pub use summary::{Summarizer, Summary};
pub use witness::Witness;

/// Bounds on one client message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_message_bytes: usize,
    pub max_depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 64 << 20,
            max_depth: crate::json::MAX_DEPTH,
        }
    }
}
