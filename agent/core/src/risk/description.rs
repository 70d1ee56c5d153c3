//! Reads a tool's description: the verbs that open it, and any warning further on.

use super::objects::{self, CODE, DATABASES, QUERY_LANGUAGES};
use super::verbs::{self, VAGUE, Verb};
use super::words::WordList;
use super::{Class, Reading};

/// Words that may come before the verb: "Use this tool to safely delete".
static PREAMBLE: WordList = WordList::new(
    ", use this the a an tool function endpoint to will can it that is for allow let enables you \
     user please used help call when want need only bulk batch re beta deprecated perform force \
     soft hard auto",
);

/// Where a verb's object ends and its circumstances begin.
static PREPOSITIONS: WordList = WordList::new(
    ", in on to from for with by at into using that which when if about as of via within and or",
);

static NEGATIONS: WordList = WordList::new("not never no without cannot doesn don won");

/// Words that show that the word before them is a verb: "and delete it".
static DETERMINERS: WordList = WordList::new(", or it them the a an all its their any each every");

pub(super) fn read(sentences: &[Vec<&str>], name: &[&str]) -> Option<Reading> {
    let opening_at = opening_at(sentences);
    let opening = opening_at.and_then(|at| {
        let reading = read_sentence(&sentences[at], name)?;
        // After a sentence that we could not read, "Returns a URL" proves nothing.
        let only_headings_before = sentences[..at].iter().all(|heading| heading.len() <= 2);
        Some(reading).filter(|it| it.class != Class::Read || only_headings_before)
    });
    // Later imperatives advise the model ("Run this first"); "Deletes ..." speaks of the tool.
    let later = sentences
        .iter()
        .skip(opening_at.map_or(3, |at| at + 1))
        .filter(|sentence| {
            lead(sentence).is_some_and(|(at, verb)| sentence[at].ends_with('s') && !verb.also_noun)
        })
        .filter_map(|sentence| read_sentence(sentence, name))
        .filter(|reading| reading.class.is_dangerous() && !reading.doubtful);
    let warnings = sentences.iter().filter_map(|it| read_warning(it));
    let readings = opening.into_iter().chain(read_menu(sentences));
    Reading::strictest(readings.chain(later).chain(warnings))
}

/// The first sentence may be a heading or a tag, such as "GitHub:".
pub(super) fn opening_at(sentences: &[Vec<&str>]) -> Option<usize> {
    sentences.iter().take(3).position(|it| lead(it).is_some())
}

fn lead(sentence: &[&str]) -> Option<(usize, Verb)> {
    let at = sentence
        .iter()
        .position(|word| !is_preamble(word, sentence))?;
    let verb = verbs::in_prose(sentence[at])?;
    // "Tip:" and "The set of" do nothing.
    let is_noun = sentence.len() == 1 || matches!(sentence[..at].last(), Some(&("the" | "a")));
    if is_noun && verb.also_noun && verb.class != Class::Read {
        return None;
    }
    Some((at, verb))
}

fn is_preamble(word: &str, sentence: &[&str]) -> bool {
    let calls_something = word.starts_with("call") && !sentence.contains(&"this");
    (PREAMBLE.has(word) && !calls_something)
        || (word.ends_with("ly") && verbs::in_prose(word).is_none())
}

fn is_joint(word: &str) -> bool {
    matches!(word, "," | "and" | "or" | "then" | "optionally")
}

/// The opening verb and those joined to it: "List, create or delete", "Finds a file and removes it".
fn read_sentence(sentence: &[&str], name: &[&str]) -> Option<Reading> {
    let (lead_at, lead) = lead(sentence)?;
    let mut readings = vec![read_verb(lead, &sentence[lead_at + 1..], name)];
    let mut in_opening_run = true;
    for at in lead_at + 1..sentence.len() {
        let word = sentence[at];
        if NEGATIONS.has(word)
            || matches!(
                word,
                "to" | "that" | "which" | "who" | "can" | "before" | "after"
            )
        {
            break;
        }
        if is_joint(word) {
            continue;
        }
        let joined = verbs::in_prose(word).filter(|_| is_joint(sentence[at - 1]));
        in_opening_run &= joined.is_some();
        let Some(verb) = joined.filter(|verb| verb.class != Class::Other) else {
            continue;
        };
        let rest = &sentence[at + 1..];
        // "Get the cooldown and retry settings" retries nothing.
        let takes_object = rest.first().is_none_or(|next| DETERMINERS.has(next));
        let is_verb = word != verb.word || takes_object || verb.class == Class::Destructive;
        if in_opening_run || (is_verb && !verb.also_noun) {
            readings.push(read_verb(verb, rest, name));
        }
    }
    Reading::strictest(readings)
}

/// A tool that does many things may name them late: "Manage zones. Actions: list, create, delete".
fn read_menu(sentences: &[Vec<&str>]) -> Option<Reading> {
    let opening = sentences.first()?;
    if !opening.iter().any(|word| word.starts_with("manage")) {
        return None;
    }
    if lead(opening).is_some_and(|(_, verb)| verb.word != "manage") {
        return None;
    }
    let words = sentences.iter().take(4).flat_map(|it| affirmed(it));
    let verb = words
        .filter_map(|word| verbs::in_prose(word))
        .find(|verb| verb.class == Class::Destructive && !verb.also_noun)?;
    let why = objects::quote("description", verb, None);
    Some(Reading::sure(Class::Destructive, why))
}

fn read_verb(verb: Verb, rest: &[&str], name: &[&str]) -> Reading {
    static LOOKING: WordList = WordList::new("search query lookup report analysis check audit");
    let object_len = rest.iter().take_while(|it| !PREPOSITIONS.has(it)).count();
    let mut object = &rest[..object_len.min(5)];
    let names_a_language = CODE.has_any(rest) || QUERY_LANGUAGES.has_any(rest);
    // "Query the data using SQL" names its language late.
    if verb.word == "query" && QUERY_LANGUAGES.has_any(rest) {
        object = rest;
    }
    let (class, changed_by) = objects::applied(verb, object, name);
    let mut doubtful = changed_by.is_none() && VAGUE.has(verb.word);
    if class == Class::Execute {
        let queries_a_database = DATABASES.has_any(rest) && object.contains(&"query");
        // "Run a search" only searches.
        let only_looks = LOOKING.has_any(object) && !names_a_language && !queries_a_database;
        doubtful |= only_looks || promises_to_only_read(rest);
    }
    Reading {
        class,
        doubtful,
        why: objects::quote("description", verb, changed_by),
    }
}

pub(super) fn promises_to_only_read(sentence: &[&str]) -> bool {
    sentence.windows(2).any(|pair| pair == ["read", "only"])
        || sentence.contains(&"readonly")
        || sentence.iter().take(5).any(|word| *word == "select")
}

/// The words before any "not".
fn affirmed<'a>(sentence: &'a [&'a str]) -> &'a [&'a str] {
    let length = sentence.iter().take_while(|it| !NEGATIONS.has(it)).count();
    &sentence[..length]
}

fn read_warning(sentence: &[&str]) -> Option<Reading> {
    static WARNINGS: [(&str, WordList, Class); 4] = [
        (
            "permanently",
            WordList::new("delete remove erase"),
            Class::Destructive,
        ),
        (
            "arbitrary",
            WordList::new("code command sql shell javascript python"),
            Class::Execute,
        ),
        ("real", WordList::new("money funds"), Class::Financial),
        ("moves", WordList::new("money funds"), Class::Financial),
    ];
    for (at, pair) in sentence.windows(2).enumerate() {
        for (first, seconds, class) in &WARNINGS {
            if pair[0] == *first
                && let Some(second) = seconds.get(pair[1])
                && at < affirmed(sentence).len()
            {
                let why = format!("description says \"{first} {second}\"");
                return Some(Reading::sure(*class, why));
            }
        }
    }
    None
}
