//! Reads a tool's name, whose verb may come first (`delete_bucket`) or last (`bucket_delete`).

use super::lexicon::{self, CODE, FACTS, MONEY, VAGUE, Verb};
use super::{Class, Reading};

/// Things that servers group their tools by, though each is also a verb that writes.
const SUBJECTS: &str =
    "log index tag label comment post record draft backup link book schedule design";

pub(crate) fn read(name: &[String]) -> Option<Reading> {
    // `get_or_create_user` and `find_and_delete` do both things.
    let clauses = name.split(|word| lexicon::has("and or then", word));
    Reading::strictest(clauses.filter_map(|words| Clause::new(words, name)?.read()))
        .or_else(|| read_nouns(name))
}

/// A run of words with at least one that could be a verb.
struct Clause<'a> {
    name: &'a [String],
    words: &'a [String],
    lead: Verb,
    lead_at: usize,
    later: Vec<Verb>,
    /// The final word, if it is one of `later`.
    last: Option<Verb>,
}

impl<'a> Clause<'a> {
    fn new(words: &'a [String], name: &'a [String]) -> Option<Self> {
        let (lead_at, lead) = words
            .iter()
            .enumerate()
            .find_map(|(at, word)| Some((at, verb_in(word)?)))?;
        let rest = &words[lead_at + 1..];
        let later = rest.iter().filter_map(|word| verb_in(word)).collect();
        Some(Self {
            name,
            words,
            lead,
            lead_at,
            later,
            last: rest.last().and_then(|word| verb_in(word)),
        })
    }

    fn read(&self) -> Option<Reading> {
        let mut plain = self.later.clone();
        plain.retain(|verb| !verb.also_noun);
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
        let dangerous = plain.iter().filter(|verb| verb.class.is_dangerous());
        let others = dangerous.map(|&verb| self.reading(verb, self.lead.class == Class::Read));
        Reading::strictest(std::iter::once(lead).chain(others))
    }

    /// `list_delete` deletes a list and `run_get` gets a run, but `run_find` may run anything.
    fn read_verb_later(&self, plain: &[Verb]) -> Option<Reading> {
        let verb_is_last = self.last.is_some_and(|verb| !verb.also_noun);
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
        let after_lead = &self.words[self.lead_at + 1..];
        let lead_reads = self.lead.class == Class::Read;
        if self.lead.word == "log" && after_lead.is_empty() {
            // `log_event` writes to a log, and `git_log` shows one.
            return None;
        }
        if self.lead.word == "query"
            && after_lead.is_empty()
            && self.reading(self.lead, true).class == Class::Read
        {
            // A bare `query` is often SQL that may write. Only a description can tell.
            return None;
        }
        let ends_in_fact = lexicon::find(FACTS, last_of(after_lead)).is_some();
        let amid_nouns = self.lead_at > 0 && !after_lead.is_empty();
        let doubtful = self
            .last
            .is_some_and(|verb| (verb.class == Class::Read) != lead_reads)
            || (!lead_reads && (ends_in_fact || amid_nouns))
            || self.lead_is_vague();
        let lead_may_be_subject =
            lead_reads || self.lead_at > 0 || lexicon::has(SUBJECTS, self.lead.word);
        let verbs = [Some(self.lead), self.last.filter(|_| lead_may_be_subject)];
        let verbs = verbs.into_iter().flatten();
        Reading::strictest(verbs.map(|verb| self.reading(verb, doubtful)))
    }

    fn lead_is_vague(&self) -> bool {
        self.lead.class == Class::Write && lexicon::has(VAGUE, self.lead.word)
    }

    fn reading(&self, verb: Verb, doubtful: bool) -> Reading {
        let (class, object) = lexicon::applied(verb, self.name);
        Reading {
            class,
            doubtful,
            why: lexicon::quote("name", verb, object),
        }
    }
}

fn verb_in(word: &str) -> Option<Verb> {
    lexicon::verb(word)
        .or_else(|| lexicon::glued_verb(word))
        .or_else(|| lexicon::prefixed_verb(word))
}

fn read_nouns(name: &[String]) -> Option<Reading> {
    // In a longer name, a verb that we do not know may come before the noun.
    let fact = lexicon::find(FACTS, last_of(name)).filter(|_| name.len() <= 2);
    let (class, noun) = if let Some(fact) = fact {
        (Class::Read, fact)
    } else if let Some(code) = lexicon::find(CODE, name) {
        (Class::Execute, code)
    } else {
        (Class::Financial, lexicon::find(MONEY, name)?)
    };
    let why = format!("name has no verb and says \"{noun}\"");
    Some(Reading::doubtful(class, why))
}

fn last_of(words: &[String]) -> &[String] {
    &words[words.len().saturating_sub(1)..]
}
