//! Reads a tool's description: the verbs that open it, and any warning further on.

use super::lexicon::{self, CODE, DATABASES, Verb};
use super::{Class, Reading, words};

/// Words that may come before the verb: "Use this tool to safely delete".
const PREAMBLE: &str = "use this the a an tool function endpoint to will can it that is for allows allow lets \
    let enables you user users please used helps help call when want need only bulk batch re beta deprecated";

/// Where a verb's object ends and its circumstances begin.
const PREPOSITIONS: &str = "in on to from for with by at into using that which when if about as of";

const NEGATIONS: &str = "not never no without cannot doesn don won";

pub(crate) fn read(description: &str, name: &[String]) -> Option<Reading> {
    let sentences = words::of_prose(description);
    // The first sentence may be a heading or a tag, such as "GitHub:".
    let (at, opening) = sentences
        .iter()
        .take(3)
        .enumerate()
        .find_map(|(at, sentence)| {
            let reading = read_sentence(sentence, name)?;
            // After a sentence that we could not read, "Returns a URL" proves nothing.
            let only_headings_before = sentences[..at].iter().all(|heading| heading.len() <= 2);
            if reading.class == Class::Read && !only_headings_before {
                return None;
            }
            Some((at, reading))
        })
        .unzip();
    // Later imperatives advise the model ("Run this first"); "Deletes ..." speaks of the tool.
    let later = sentences
        .iter()
        .skip(at.map_or(3, |at| at + 1))
        .filter(|sentence| {
            lead(sentence).is_some_and(|(at, verb)| sentence[at] != verb.word && !verb.also_noun)
        })
        .filter_map(|sentence| read_sentence(sentence, name))
        .filter(|reading| reading.class.is_dangerous());
    let warnings = sentences
        .iter()
        .filter_map(|sentence| read_warning(sentence));
    Reading::strictest(opening.into_iter().chain(later).chain(warnings))
}

fn lead(sentence: &[String]) -> Option<(usize, Verb)> {
    let at = sentence
        .iter()
        .position(|word| !is_preamble(word, sentence))?;
    Some((at, lexicon::inflected_verb(&sentence[at])?))
}

fn is_preamble(word: &str, sentence: &[String]) -> bool {
    let calls_something = word == "call" && !sentence.iter().any(|word| word == "this");
    (lexicon::has(PREAMBLE, word) && !calls_something)
        || (word.ends_with("ly") && lexicon::verb(word).is_none())
}

fn is_joint(word: &str) -> bool {
    lexicon::has(", and or then optionally", word)
}

/// The opening verb and those joined to it: "List, create or delete", "Finds a file and removes it".
fn read_sentence(sentence: &[String], name: &[String]) -> Option<Reading> {
    let (lead_at, lead) = lead(sentence)?;
    let mut readings = vec![read_verb(lead, &sentence[lead_at + 1..], name)];
    let mut in_opening_run = true;
    for at in lead_at + 1..sentence.len() {
        let verb = lexicon::inflected_verb(&sentence[at]);
        if lexicon::has(NEGATIONS, &sentence[at])
            || lexicon::has("to that which who can before after", &sentence[at])
        {
            break;
        }
        in_opening_run &= verb.is_some() || is_joint(&sentence[at]);
        let joined =
            verb.filter(|verb| is_joint(&sentence[at - 1]) && (in_opening_run || !verb.also_noun));
        let acting = joined.filter(|verb| verb.class != Class::Other);
        readings.extend(acting.map(|verb| read_verb(verb, &sentence[at + 1..], name)));
    }
    Reading::strictest(readings)
}

fn read_verb(verb: Verb, rest: &[String], name: &[String]) -> Reading {
    let object_len = rest
        .iter()
        .position(|word| lexicon::has(PREPOSITIONS, word))
        .unwrap_or(rest.len());
    let object = &rest[..object_len.min(5)];
    // "Query the data using SQL" names its language late.
    let object = if verb.word == "query" && lexicon::find(CODE, rest).is_some() {
        rest
    } else {
        object
    };
    let (class, changed_by) = match lexicon::applied(verb, object) {
        (Class::Financial, Some(noun))
            if lexicon::has(lexicon::TWO_SENSES, noun)
                && lexicon::find(lexicon::NOT_MONEY, name).is_some() =>
        {
            (verb.class, None)
        }
        applied => applied,
    };
    let mut reading = Reading {
        class,
        doubtful: changed_by.is_none() && lexicon::has(lexicon::VAGUE, verb.word),
        why: lexicon::quote("description", verb, changed_by),
    };
    if class == Class::Execute {
        let read_only = rest.windows(2).any(|pair| pair == ["read", "only"])
            || object.iter().any(|word| word == "select");
        let names_a_language = lexicon::find(CODE, rest)
            .or(lexicon::find(DATABASES, rest).and(lexicon::find("query", object)))
            .is_some();
        // "Run a search" only searches.
        let only_looks = lexicon::find("search query lookup report analysis check", object)
            .is_some()
            && !names_a_language;
        reading.doubtful |= read_only || only_looks;
    }
    reading
}

fn read_warning(sentence: &[String]) -> Option<Reading> {
    const WARNINGS: [(Class, &str); 9] = [
        (Class::Destructive, "permanently delete"),
        (Class::Destructive, "permanently remove"),
        (Class::Execute, "arbitrary code"),
        (Class::Execute, "arbitrary command"),
        (Class::Execute, "arbitrary sql"),
        (Class::Execute, "arbitrary shell"),
        (Class::Financial, "real money"),
        (Class::Financial, "real funds"),
        (Class::Financial, "moves money"),
    ];
    let affirmed = sentence
        .split(|word| lexicon::has(NEGATIONS, word))
        .next()?;
    let (class, phrase) = WARNINGS.into_iter().find(|(_, phrase)| {
        affirmed.windows(2).any(|pair| {
            words::stems(&pair[1]).any(|stem| phrase.split(' ').eq([pair[0].as_str(), &stem]))
        })
    })?;
    Some(Reading::sure(
        class,
        format!("description says \"{phrase}\""),
    ))
}
