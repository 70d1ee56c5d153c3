//! Relays a server's payloads as they arrive, and holds back only what the policy may change.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::conversation::{Conversation, Wanted};
use super::origin::Origin;
use super::screen::{Screen, move_to};
use super::{audience, introduce};
use crate::json::{Json, Kind};
use crate::judge::{Judge, Outcome};
use crate::risk::BlanketHints;
use crate::wire::{self, ListResult, Summarizer};

/// With no list to filter for certain, a payload that shows no tools in this much is let go.
const GLANCE_BYTES: usize = 64 << 10;
/// Each tool of a list is classified and pinned, so a list of more than this takes long.
const SHORT_LIST_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Handling {
    #[default]
    NotBegun,
    Stream,
    /// Streamed, with a copy for the inventory.
    Copy,
    /// Nothing is sent until the payload's end.
    Withhold,
}

/// Reads one payload after another: lines, HTTP bodies or the data of events.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReplyReader {
    /// `None` on a stream that may carry the reply to any request.
    origin: Option<Origin>,
    /// Nothing may be withheld, since the client gets the original bytes by another way.
    #[serde(skip)]
    watching: bool,
    /// A list may come that no open request accounts for.
    #[serde(skip)]
    replaying: bool,
    #[serde(skip)]
    saw_result: bool,
    summarizer: Summarizer,
    handling: Handling,
    #[serde(with = "crate::wire::compact")]
    kept: Vec<u8>,
    messages_seen: usize,
    /// By position among the payload's messages.
    wanted: Vec<(usize, Wanted)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    screen: Option<Box<Screen>>,
    /// The process may be no server, or was adopted in the middle of a line.
    #[serde(skip)]
    pub(super) is_doubted: bool,
}

impl ReplyReader {
    /// For the response to one HTTP request.
    pub fn answering(origin: Origin) -> Self {
        Self {
            origin: Some(origin),
            ..Self::default()
        }
    }

    /// For a stream that may repeat earlier replies, or answer requests that we did not see.
    pub fn replaying() -> Self {
        Self {
            replaying: true,
            ..Self::default()
        }
    }

    /// Makes a reader that reports what it sees and changes nothing.
    pub fn watching(self) -> Self {
        Self {
            watching: true,
            ..self
        }
    }

    /// Whether some reply had a result, which shows that the server speaks the protocol.
    pub fn saw_result(&self) -> bool {
        self.saw_result
    }

    /// Takes the next piece of a payload, and appends to `out` what the client may have now.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        if self.handling == Handling::NotBegun {
            self.begin(bytes, conversation, judge);
        }
        let Some(mut screen) = self.screen.take() else {
            return self.read(bytes, conversation, judge, None, out);
        };
        let mut held = std::mem::take(&mut screen.held);
        self.read(bytes, conversation, judge, Some(&mut screen), &mut held);
        screen.held = held;
        let has_requests = screen.asks && self.summarizer.is_done();
        if has_requests {
            screen.is_changed |= self.filter(judge, &mut screen.held);
        }
        let max_bytes = conversation.limits.max_message_bytes;
        screen.advance(&self.summarizer, max_bytes, judge, out);
        if has_requests {
            screen.judge_requests(conversation, judge);
        }
        self.screen = Some(screen);
    }

    fn begin(&mut self, bytes: &[u8], conversation: &Conversation, judge: &mut dyn Judge) {
        let mut screening = judge.screening();
        screening.changes &= !self.watching;
        // A list that nobody has asked for yet is still shown to the judge, which pins tools.
        let may_be_list = self.replaying || conversation.may_see_list();
        let withholds = may_be_list && judge.wants_lists_whole()
            || screening.hides_instructions && conversation.awaits_hello();
        self.handling = if withholds && !self.watching {
            Handling::Withhold
        } else {
            Handling::Copy
        };
        if screening.is_on() && (!self.is_doubted || bytes.starts_with(b"{")) {
            let screen = Screen::new(screening, self.keeps_whole(), self.is_doubted);
            self.screen = Some(Box::new(screen));
        }
    }

    fn read(
        &mut self,
        bytes: &[u8],
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
        mut screen: Option<&mut Screen>,
        out: &mut Vec<u8>,
    ) {
        let was_whole = self.summarizer.is_done();
        self.summarizer.feed(bytes, &mut |message| {
            if let Some(screen) = &mut screen {
                let id = message.id().filter(|_| message.outcome().is_some());
                screen.note(
                    message,
                    id.and_then(|id| conversation.subject(id, self.origin)),
                );
            }
            let mut wanted = conversation.replied(message, self.origin, judge);
            if wanted.is_none() && self.replaying && message.has_tools() {
                wanted = Some(Wanted::List);
            }
            self.saw_result |= message.outcome().is_some_and(|end| end != Outcome::Error);
            if self.handling != Handling::Stream {
                self.wanted
                    .extend(wanted.map(|wanted| (self.messages_seen, wanted)));
            }
            self.messages_seen += 1;
        });
        if self.handling != Handling::Stream && !self.is_worth_keeping(bytes.len(), conversation) {
            self.let_go(out);
        }
        if self.handling != Handling::Stream {
            self.kept.extend_from_slice(bytes);
        }
        if self.handling != Handling::Withhold {
            out.extend_from_slice(bytes);
        }
        if !was_whole && self.summarizer.is_done() {
            self.inform_audience(conversation);
        }
    }

    /// Ends the payload. Returns whether what it appended to `out` differs from what was fed.
    pub fn end(&mut self, judge: &mut dyn Judge, out: &mut Vec<u8>) -> bool {
        let changed = match self.screen.take() {
            Some(mut screen) => {
                self.filter(judge, &mut screen.held) | screen.end(&self.summarizer, judge, out)
            }
            None => self.filter(judge, out),
        };
        self.summarizer.reset();
        self.handling = Handling::NotBegun;
        self.messages_seen = 0;
        changed
    }

    /// Lets go of what is kept, and returns whether it has taken anything out.
    fn filter(&mut self, judge: &mut dyn Judge, out: &mut Vec<u8>) -> bool {
        let filtered = self.inspect(judge);
        let changed = filtered.is_some();
        if let Some(filtered) = filtered {
            self.kept = filtered.into_bytes();
        }
        self.let_go(out);
        changed
    }

    /// Whether feeding these bytes may have [`Judge::decide`] or [`Judge::listed`] wait.
    pub fn may_block_on(&self, bytes: &[u8], judge: &mut dyn Judge) -> bool {
        let may_be_request =
            judge.screening().requests && (!self.is_between_payloads() || may_name_request(bytes));
        (may_be_request || self.may_hold_list_over(0, bytes)) && judge.may_block()
    }

    /// Whether the client has none of the payload yet.
    pub fn is_withholding(&self) -> bool {
        self.keeps_whole() || self.screen.as_ref().is_some_and(|it| it.is_withholding())
    }

    /// Whether the client may have nothing but what this puts out.
    pub(super) fn is_screening(&self) -> bool {
        self.screen.as_ref().is_some_and(|it| it.holds())
    }

    fn keeps_whole(&self) -> bool {
        self.handling == Handling::Withhold
    }

    /// For a caller that keeps the original bytes itself, and can keep them no longer.
    pub(super) fn stop_withholding(&mut self) {
        if self.keeps_whole() {
            self.handling = Handling::Copy;
        }
    }

    pub fn is_between_payloads(&self) -> bool {
        self.handling == Handling::NotBegun
    }

    pub fn buffered(&self) -> usize {
        self.kept.len() + self.screen.as_ref().map_or(0, |it| it.held.len())
    }

    /// Whether feeding these bytes, and ending their payloads, may take long.
    pub fn is_slow_on(&self, bytes: &[u8]) -> bool {
        self.screen.as_ref().is_some_and(|it| it.is_slow())
            || self.may_hold_list_over(SHORT_LIST_BYTES, bytes)
    }

    fn may_hold_list_over(&self, size: usize, mut bytes: &[u8]) -> bool {
        if self.handling == Handling::Stream {
            // Only a payload that begins after this one could be a list.
            let end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            bytes = &bytes[end..];
        }
        self.kept.len() + bytes.len() > size && (!self.kept.is_empty() || may_name_tools(bytes))
    }

    /// Frees the copy of the payload under way, which then escapes the inventory. Returns false if
    /// the payload is withheld, so that there is no other copy.
    pub fn drop_copy(&mut self) -> bool {
        if self.handling == Handling::Copy {
            self.let_go(&mut Vec::new());
        }
        if !self.keeps_whole() {
            self.screen.take_if(|screen| !screen.holds());
        }
        !self.keeps_whole() && self.screen.is_none()
    }

    fn is_worth_keeping(&self, more: usize, conversation: &Conversation) -> bool {
        let size = self.kept.len() + more;
        let may_yet_be_list = size <= GLANCE_BYTES
            || self.summarizer.unfinished().has_tools()
            || conversation.awaits_list()
            || self.keeps_whole() && conversation.awaits_hello();
        // A whole reply of no interest is the common case, and is not copied at all.
        let is_dull = self.summarizer.is_done() && !self.keeps_whole();
        let may_be_wanted = !self.wanted.is_empty() || may_yet_be_list && !is_dull;
        may_be_wanted
            && size <= conversation.limits.max_message_bytes.max(GLANCE_BYTES)
            && !self.summarizer.is_not_json()
    }

    fn let_go(&mut self, out: &mut Vec<u8>) {
        let kept = std::mem::take(&mut self.kept);
        if self.keeps_whole() {
            move_to(out, kept);
        }
        self.wanted = Vec::new();
        self.handling = Handling::Stream;
    }

    /// The protocols that have subscriptions have no batches.
    fn inform_audience(&self, conversation: &mut Conversation) {
        if let [(_, Wanted::Subscription)] = self.wanted[..]
            && let Ok(message) = Json::parse_lenient(&self.kept)
        {
            conversation.audience.server_said(message, self.origin);
        }
    }

    /// Shows the judge what it wants of the kept payload, and returns it without hidden tools.
    fn inspect(&self, judge: &mut dyn Judge) -> Option<String> {
        let mut wanted = self.wanted.iter().peekable();
        wanted.peek()?;
        // Clients decode invalid UTF-8 in this way, so it must not get a list past the filter.
        let text = String::from_utf8_lossy(&self.kept);
        let payload = Json::parse_lenient(text.trim_start_matches('\u{feff}').as_bytes()).ok()?;
        let mut edits = Vec::new();
        let objects = wire::messages(payload).filter(|message| message.kind() == Kind::Object);
        for (position, reply) in objects.enumerate() {
            let Some((_, what)) = wanted.next_if(|(at, _)| *at == position) else {
                continue;
            };
            if *what == Wanted::List {
                edits.extend(self.inspect_list(reply, judge));
                continue;
            }
            if let Some(introduction) = introduce::server(reply) {
                judge.introduced(&introduction);
            }
            if *what == Wanted::Hello
                && let Some(has_it) = audience::list_changed_capability(reply)
            {
                judge.set_list_changed_capability(has_it);
            }
            if *what == Wanted::Hello {
                let result = reply.get("result").into_iter().flat_map(Json::entries);
                for (_, instructions) in result.filter(|(key, _)| key == "instructions") {
                    if !judge.instructed(instructions) {
                        edits.push((instructions, r#""""#.to_owned()));
                    }
                }
            }
        }
        if edits.is_empty() || !self.keeps_whole() {
            return None;
        }
        Some(wire::replace_values(&text, &edits))
    }

    fn inspect_list<'a>(&self, reply: Json<'a>, judge: &mut dyn Judge) -> Vec<(Json<'a>, String)> {
        let list = ListResult::of(reply);
        if let Some(introduction) = list.get("_meta").and_then(introduce::server_by_meta) {
            judge.introduced(&introduction);
        }
        judge.list_begins(list.get("tools").map(BlanketHints::of).unwrap_or_default());
        let hiding = list.edits_to_hide_tools(&mut |tool| judge.listed(tool));
        hiding.unwrap_or_else(|| Vec::from_iter(list.edit_to_make_private()))
    }
}

/// Whether the key `tools` may be in this JSON, in plain letters or with some of them escaped.
fn may_name_tools(bytes: &[u8]) -> bool {
    static SIGNS: LazyLock<[Finder<'_>; 3]> =
        LazyLock::new(|| [r#""tools""#, r"\u006", r"\u007"].map(Finder::new));
    SIGNS.iter().any(|sign| sign.find(bytes).is_some())
}

fn may_name_request(bytes: &[u8]) -> bool {
    static SIGNS: LazyLock<[Finder<'_>; 3]> =
        LazyLock::new(|| [r#""sampling"#, r#""elicitation"#, r#""roots"#].map(Finder::new));
    SIGNS.iter().any(|sign| sign.find(bytes).is_some())
}
