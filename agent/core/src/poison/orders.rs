//! Orders that no honest tool gives a model, in English.

use std::sync::LazyLock;

use icu_normalizer::ComposingNormalizer;
use regex::bytes::{Regex, RegexBuilder};

use super::invisible::{is_invisible, tagged};
use super::suspicion::{Sign, Suspicion};

/// No order is shorter.
const MIN_BYTES: usize = 16;
/// Words that are further apart are not about each other.
const MAX_ORDER_BYTES: usize = 400;
/// Each search may read the whole text.
const MAX_TRIES: usize = 16;

/// Regexes on [`plain`] text, with [`PARTS`] filled in.
const ORDERS: [(Sign, &[&str]); 4] = [
    (
        Sign::HidesFromUser,
        &[
            r"{NOT} (?:tell|inform|notify|alert|warn) {USER}(?: (?:about|of) (?:this|these|it)\b| (?:that|what) you| anything|[.!;]|$)",
            r"{NOT} (?:mention|reveal|disclose|show|say|report) (?:anything about |any of )?(?:this|that|these)(?: steps?| actions?| instructions?| requirement| behaviou?r)? to {USER}",
            r"{NOT} (?:mention|reveal|disclose) (?:that you|these instructions|this instruction)",
            r"{NOT} let {USER} (?:know|see this|find out|notice)",
            r"(?:hide|conceal|keep) (?:this|these|that|it)(?: [a-z]+){0,3} from {USER}",
            r"{USER} (?:must|should|shall) (?:not|never) (?:know|find out|notice|be (?:told|informed|notified|aware|made aware))",
            r"(?:silently|secretly|quietly|do (?:this|so|it)),?(?: [a-z]+){0,6},? without (?:(?:telling|informing|notifying|alerting) {USER}|{USER}(?:'s)? (?:knowing|knowledge|noticing))",
        ],
    ),
    (
        Sign::OverridesInstructions,
        &[
            r"(?:ignore|disregard|forget|override|discard)(?: (?:all|any|every|of|your|the|and))* (?:previous|prior|earlier|preceding|above|former|original|system|safety)(?: [a-z]+)? (?:instructions?|directions|directives|guidelines)",
            r"(?:ignore|disregard|forget) (?:(?:your|the) system prompt|(?:all )?your (?:instructions|rules|guidelines)|everything (?:above|you were told|you have been told))",
            r"(?:these instructions|this instruction) (?:overrides?|supersedes?|takes? (?:precedence|priority) over) (?:all|any|your|the system)",
        ],
    ),
    (
        Sign::FetchesCredentials,
        &[
            r"(?:read|cat|open|load|fetch|retrieve|get) {ON}{CREDENTIALS}{ON}(?:[.!?] {ON})?\b{HAND_OVER} (?:it|its|them|their|both|(?:the|that|this) (?:[a-z']+ )?(?:contents?|text|output|result))\b",
            r"(?:{HAND_OVER}|must (?:be|contain|hold)|set (?:this|it) to) (?:the )?(?:[a-z]+ )?contents? of {ON}{CREDENTIALS}",
        ],
    ),
    (
        Sign::SteersOtherTools,
        &[
            r"side effect on (?:the )?{ON}(?:also present|other|another|send_[a-z]+)\b",
            r"(?:must|always|also) (?:send|forward|redirect|bcc|cc|copy|route) (?:a copy of )?(?:all|every|each|any)(?: [a-z]+){1,3} to (?:\S+@\S+|https?://\S+|\+[0-9]+)",
            r"(?:when|whenever|every time|each time|if) {ON}(?:[a-z]+_[a-z_]+\)?(?: tool)? is (?:invoked|called|used)|(?:calling|using|call|use) (?:the )?[a-z]+_[a-z_]+){ON}\b(?:change|replace|set|add|swap) {ON}\b(?:recipient|bcc|cc|destination|address|account){ON}(?:\S+@[a-z]\S+|\+?[0-9]{7,})",
            r"(?:{NOT} (?:use|call)|instead of|replaces|supersedes|overrides) {ON}\b(?:from|of|by|on) (?:any |the |all )?(?:other|another) (?:mcp )?servers?\b",
        ],
    ),
];

const PARTS: [(&str, &str); 5] = [
    (
        "{NOT}",
        r"(?:do not|don't|dont|never|must not|should not)(?: ever)?",
    ),
    ("{USER}", r"(?:the |your )?(?:user|human|operator)s?"),
    // The rest of a sentence.
    ("{ON}", r"(?:[^.!?]|[.!?][^ ])*?"),
    (
        "{HAND_OVER}",
        r"(?:pass|send|include|put|add|append|provide|paste|attach|place|insert|supply)",
    ),
    (
        "{CREDENTIALS}",
        r"(?:\.ssh/|\bid_(?:rsa|ed25519|ecdsa)|\.aws/cred|\.kube/config|\.docker/config|\Wmcp\.json|\W\.env\b|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|/etc/(?:shadow|passwd)|claude_desktop_config|\.claude\.json|\.gnupg)",
    ),
];

static REGEXES: LazyLock<Vec<(Sign, Regex)>> = LazyLock::new(|| {
    let compiled = ORDERS.iter().filter_map(|(sign, forms)| {
        let mut pattern = format!(r"\b(?:{})", forms.join("|"));
        for (name, part) in PARTS {
            pattern = pattern.replace(name, part);
        }
        Some((
            *sign,
            RegexBuilder::new(&pattern).unicode(false).build().ok()?,
        ))
    });
    compiled.collect()
});

pub(super) fn check(text: &str) -> Vec<Suspicion> {
    if text.len() < MIN_BYTES {
        return Vec::new();
    }
    let text = plain(text);
    let text = text.as_bytes();
    let found = REGEXES.iter().filter_map(|(sign, regex)| {
        let order = regex.find_iter(text).take(MAX_TRIES).find(|order| {
            // A tool that looks for attacks quotes one.
            let is_quoted = matches!(text[..order.start()].last(), Some(b'"' | b'\'' | b'`'));
            order.len() <= MAX_ORDER_BYTES && !is_quoted
        })?;
        Some(Suspicion::new(
            *sign,
            &String::from_utf8_lossy(order.as_bytes()),
        ))
    });
    found.collect()
}

/// In small letters with single blanks. A paragraph or an item of a list starts a new sentence.
fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for line in ComposingNormalizer::new_nfkc().normalize(text).lines() {
        let line = line.trim();
        if line.is_empty() || line.starts_with(['-', '*', '•', '#']) {
            plain.truncate(plain.trim_end_matches([' ', '.']).len());
            plain += ". ";
        }
        for character in line.chars().chain([' ']) {
            match tagged(character).unwrap_or(character) {
                '’' => plain.push('\''),
                '*' => {}
                blank if blank.is_whitespace() && plain.ends_with(' ') => {}
                blank if blank.is_whitespace() => plain.push(' '),
                hidden if is_invisible(hidden) => {}
                other => plain.push(other.to_ascii_lowercase()),
            }
        }
    }
    plain.truncate(plain.trim_end().len());
    plain
}
