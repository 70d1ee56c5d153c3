//! Guesses where a tool's results come from, and who can read what it is given.
//!
//! A tool reaches private data if it reads anything but the web, the time, the weather and the
//! like. It reaches untrusted content if it reads the web or what people write to each other. It is
//! a way out if it visits a URL, or sends, posts, publishes or uploads. A browser has all three,
//! and so has a tool that runs any code. SQL has only private data.

use serde::{Deserialize, Serialize};

use super::Class;
use super::program::Program;
use super::schema::Argument;
use super::wording::Wording;
use super::words::WordList;

/// The three things that together let injected text steal data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// It can return data that is not public.
    pub private_data: bool,
    /// It can return text that a stranger wrote.
    pub untrusted_content: bool,
    /// It can carry data to a place that a stranger reads.
    pub way_out: bool,
}

/// A browser shows strangers' pages, and holds its user's logins.
static BROWSER: WordList = WordList::new("browser navigate dom");
static WEB: WordList = WordList::new("web internet webpage scrape crawl news rss wikipedia");

/// Things that people write for each other.
static CORRESPONDENCE: WordList = WordList::new(
    "mail email gmail inbox message sms chat channel thread conversation comment reply issue \
     ticket discussion review tweet dm mention notification invitation meeting calendar pr gist \
     wiki",
);
/// Verbs that put text where others read it, whatever their object.
static SENDING: WordList = WordList::new(
    "send post reply forward publish share push tweet broadcast invite notify upload",
);
static WRITING: WordList = WordList::new("create add update edit write submit comment");

/// Subjects that anyone may look up, and work that needs only its arguments.
static PUBLIC: WordList = WordList::new(
    "weather forecast timezone geocode direction elevation documentation docs public calculate \
     convert translate encode decode echo",
);
static PUBLIC_IF_LAST: WordList = WordList::new("time date sum");

/// `returns_data` is false for a tool that only acts.
pub(super) fn of(
    tool: &Wording<'_>,
    class: Class,
    returns_data: bool,
    program: Option<Program>,
) -> Reach {
    if program == Some(Program::Code) {
        return Reach {
            private_data: true,
            untrusted_content: true,
            way_out: true,
        };
    }
    let is_browser = BROWSER.has_any(tool.name) || tool.opening.contains(&"browser");
    let takes_address = tool.arguments.iter().any(Argument::is_address);
    let names_address = matches!(tool.name, [.., "fetch"] | [.., "fetch", "url" | "urls"])
        && tool.arguments.is_empty();
    let fetches = (takes_address || names_address) && (returns_data || is_browser);
    let reads_web = returns_data && (WEB.has_any(tool.name) || WEB.has_any(tool.opening));
    let is_public = fetches
        || reads_web
        || PUBLIC.has_any(tool.name)
        || PUBLIC_IF_LAST.last(tool.name).is_some();
    let is_correspondence = CORRESPONDENCE.has_any(tool.name)
        || tool
            .name
            .windows(2)
            .any(|pair| matches!(pair, ["pull" | "merge", "request" | "requests"]));
    let sends = SENDING.has_any(tool.name) || (is_correspondence && WRITING.has_any(tool.name));
    let acts = !matches!(class, Class::Read | Class::Destructive);
    Reach {
        private_data: is_browser || program.is_some() || (returns_data && !is_public),
        untrusted_content: is_browser
            || fetches
            || reads_web
            || (returns_data && is_correspondence),
        way_out: fetches || (acts && (sends || is_browser || takes_address)),
    }
}
