//! Reads a tool's name, whose verb may come first (`delete_bucket`) or last (`bucket_delete`).

use super::nouns::{self, FACTS};
use super::verbs::{self, VAGUE, Verb};
use super::words::{self, WordList};
use super::{Class, Reading, objects};

/// Things that servers group their tools by, though each is also a verb that writes.
static SUBJECTS: WordList = WordList::new(
    "log index tag label comment post record draft backup link book schedule design store place \
     bookmark block stage play style eval",
);

/// Work that takes time, and so has a state to ask about: `build_status`, `transfer_history`.
static PROCESSES: WordList = WordList::new(
    "build run deploy test rollout sync import backup commit merge trigger call transfer trade \
     swap refund deposit payout stake charge purchase place store book post index tag label",
);
static STATES: WordList = WordList::new("status progress history list detail info stats log");

/// The words of a name that `words::spaced_name` has cut up.
pub(super) fn words(spaced: &str) -> Vec<&str> {
    let mut words = words::split(spaced);
    verbs::join_particles(&mut words);
    // What is left of `_v2`, and a suffix that says nothing.
    if words.len() > 1 && matches!(words.last(), Some(&("v" | "tool"))) {
        words.pop();
    }
    words
}

pub(super) fn read(name: &[&str]) -> Option<Reading> {
    // `get_or_create_user` and `find_and_delete` do both things.
    let clauses = name.split(|word| matches!(*word, "and" | "or" | "then"));
    let readings = clauses.enumerate().filter_map(|(at, words)| {
        let clause = Clause::new(words, name)?;
        // `get_tags_and_labels_index` has one verb.
        if at > 0 && clause.lead.also_noun && clause.lead_at > 0 {
            return None;
        }
        clause.read()
    });
    Reading::strictest(readings).or_else(|| nouns::read(name))
}

/// Whether its first verb neither looks at anything nor changes it.
pub(super) fn is_idle(name: &[&str]) -> bool {
    let verb = name.iter().find_map(|word| verbs::in_name(word));
    verb.is_some_and(|verb| matches!(verb.word, "wait" | "sleep" | "think"))
}

/// A run of words with at least one that could be a verb.
struct Clause<'a> {
    name: &'a [&'a str],
    lead: Verb,
    lead_at: usize,
    after_lead: &'a [&'a str],
    /// The final word, if it is a verb and not the lead.
    last: Option<Verb>,
}

impl<'a> Clause<'a> {
    fn new(words: &'a [&'a str], name: &'a [&'a str]) -> Option<Self> {
        let (lead_at, lead) = words
            .iter()
            .enumerate()
            .find_map(|(at, word)| Some((at, verbs::in_name(word)?)))?;
        let after_lead = &words[lead_at + 1..];
        Some(Self {
            name,
            lead,
            lead_at,
            after_lead,
            last: after_lead.last().and_then(|word| verbs::in_name(word)),
        })
    }

    fn read(&self) -> Option<Reading> {
        let later = self.after_lead.iter().filter_map(|it| verbs::in_name(it));
        let plain: Vec<Verb> = later.filter(|verb| !verb.also_noun).collect();
        if !self.lead.also_noun {
            self.read_verb_first(&plain)
        } else if plain.is_empty() {
            self.read_without_plain_verb()
        } else {
            self.read_verb_later(&plain)
        }
    }

    /// What follows a plain verb is its object, as in `get_run`, unless it can only be a verb.
    fn read_verb_first(&self, plain: &[Verb]) -> Option<Reading> {
        let lead = self.reading(self.lead, self.lead_is_vague());
        // `get_restart_policy` restarts nothing.
        if matches!(self.lead.word, "get" | "describe" | "show") && !self.ends_in_plain_verb() {
            return Some(lead);
        }
        let dangerous = plain.iter().filter(|verb| verb.class.is_dangerous());
        let others = dangerous.map(|&verb| self.reading(verb, self.lead.class == Class::Read));
        Reading::strictest(std::iter::once(lead).chain(others))
    }

    /// `list_delete` deletes a list and `run_get` gets a run, but `run_find` may run anything.
    fn read_verb_later(&self, plain: &[Verb]) -> Option<Reading> {
        let verb_is_last = self.ends_in_plain_verb();
        let doubtful = self.lead.class == Class::Read && !verb_is_last;
        let mut readings: Vec<Reading> = plain
            .iter()
            .map(|&verb| self.reading(verb, doubtful))
            .collect();
        let lead_is_noun = plain.iter().any(|verb| verb.word == "get")
            || (verb_is_last && !self.lead.class.is_dangerous());
        if !lead_is_noun {
            readings.push(self.reading(self.lead, verb_is_last));
        }
        Reading::strictest(readings)
    }

    /// Every verb here could be a noun: `build_status`, `query_run`, `list_update`.
    fn read_without_plain_verb(&self) -> Option<Reading> {
        // `git_log` shows a log, and a bare `query` is often SQL that may write.
        if self.after_lead.is_empty()
            && matches!(self.lead.word, "log" | "query")
            && let Some(reading) = nouns::read(self.name)
        {
            return Some(reading);
        }
        if let Some(state) = self.state_asked_for() {
            let why = objects::quote("name", self.lead, Some(state));
            return Some(Reading::doubtful(Class::Read, why));
        }
        let lead_reads = self.lead.class == Class::Read;
        // In `list_pull_request_commit`, the last word is too far from the first to act on it.
        let last = self
            .last
            .filter(|verb| !lead_reads || self.after_lead.len() == 1 || acts_when_last(*verb));
        let ends_in_fact = FACTS.last(self.after_lead).is_some();
        let amid_nouns = self.lead_at > 0 && !self.after_lead.is_empty();
        let doubtful = last.is_some_and(|verb| (verb.class == Class::Read) != lead_reads)
            || (!lead_reads && (ends_in_fact || amid_nouns) && PROCESSES.has(self.lead.word))
            || self.lead_is_vague();
        let lead_may_be_subject = lead_reads || self.lead_at > 0 || SUBJECTS.has(self.lead.word);
        let verbs = [Some(self.lead), last.filter(|_| lead_may_be_subject)];
        let verbs = verbs.into_iter().flatten();
        Reading::strictest(verbs.map(|verb| self.reading(verb, doubtful)))
    }

    /// The word that makes the lead a noun, as in `build_status` or `store_list_items`.
    fn state_asked_for(&self) -> Option<&'static str> {
        let is_subject = SUBJECTS.has(self.lead.word);
        match self.after_lead {
            ["list", ..] if is_subject => Some("list"),
            ["search", ..] if is_subject => Some("search"),
            // To post a status is to write one.
            ["status"] if self.lead.word == "post" => None,
            ["report"] if self.lead.word == "run" => Some("report"),
            [state] if PROCESSES.has(self.lead.word) => STATES.get(state),
            _ => None,
        }
    }

    fn ends_in_plain_verb(&self) -> bool {
        self.last.is_some_and(|verb| !verb.also_noun)
    }

    fn lead_is_vague(&self) -> bool {
        self.lead.class == Class::Write && VAGUE.has(self.lead.word)
    }

    fn reading(&self, verb: Verb, doubtful: bool) -> Reading {
        let (class, object) = objects::applied(verb, self.name, self.name);
        Reading {
            class,
            doubtful,
            why: objects::quote("name", verb, object),
        }
    }
}

fn acts_when_last(verb: Verb) -> bool {
    verb.class.is_dangerous() || matches!(verb.word, "update" | "set" | "upload" | "import")
}
