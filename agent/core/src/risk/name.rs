//! Reads a tool's name, whose verb may come first (`delete_bucket`) or last (`bucket_delete`).

use super::lexicon::{self, CODE, FACTS, MONEY, Verb};
use super::{Class, Reading};

pub fn read(words: &[String]) -> Option<Reading> {
    // `get_or_create_user` and `find_and_delete` do both things.
    let clauses = words.split(|word| lexicon::has("and or then", word));
    Reading::strictest(clauses.filter_map(|clause| read_clause(clause, words)))
        .or_else(|| read_nouns(words))
}

fn read_clause(clause: &[String], name: &[String]) -> Option<Reading> {
    let verbs: Vec<(usize, Verb)> = clause
        .iter()
        .enumerate()
        .filter_map(|(at, word)| {
            Some((
                at,
                lexicon::verb(word).or_else(|| lexicon::glued_verb(word))?,
            ))
        })
        .collect();
    let (&(lead_at, lead), later) = verbs.split_first()?;
    let last = later
        .last()
        .filter(|(at, _)| at + 1 == clause.len())
        .map(|&(_, verb)| verb);
    let reading = |verb: Verb, doubtful: bool| {
        let (class, object) = lexicon::applied(verb, name);
        Reading {
            class,
            doubtful,
            why: lexicon::quote("name", verb, object),
        }
    };
    let mut later_actions = later
        .iter()
        .map(|&(_, verb)| verb)
        .filter(|verb| !verb.also_noun);

    if !lead.also_noun {
        // Whatever follows a plain verb is its object, unless it can be nothing but a verb.
        let mut readings = vec![reading(
            lead,
            lexicon::has(lexicon::VAGUE, lead.word) && lead.class != Class::Execute,
        )];
        let hidden = later_actions.filter(|verb| {
            matches!(
                verb.class,
                Class::Execute | Class::Destructive | Class::Financial
            )
        });
        readings.extend(hidden.map(|verb| reading(verb, lead.class == Class::Read)));
        return Reading::strictest(readings);
    }
    if let Some(action) = later_actions.next() {
        // `list_delete` deletes a list and `run_get` gets a run, but `run_find` may run anything.
        let lead_is_noun = action.word == "get"
            || !matches!(
                lead.class,
                Class::Execute | Class::Destructive | Class::Financial
            );
        let mut readings = vec![reading(action, lead.class == Class::Read && last.is_none())];
        readings.extend(later_actions.map(|verb| reading(verb, false)));
        if !lead_is_noun || (action.class == Class::Read && last.is_none() && action.word != "get")
        {
            readings.push(reading(lead, last.is_some()));
        }
        return Reading::strictest(readings);
    }
    if lead.word == "query"
        && clause.len() == lead_at + 1
        && reading(lead, true).class == Class::Read
    {
        // A bare `query` is often SQL that may write. Only a description can tell.
        return None;
    }
    // Every verb here could be a noun: `build_status`, `query_run`, `list_update`.
    let trailing_fact =
        clause.len() > lead_at + 1 && lexicon::find(FACTS, &clause[clause.len() - 1..]).is_some();
    let doubtful = last
        .is_some_and(|verb| (verb.class == Class::Read) != (lead.class == Class::Read))
        || (lead.class != Class::Read
            && (trailing_fact || lead_at > 0 && lead_at + 1 < clause.len()))
        || lexicon::has(lexicon::VAGUE, lead.word) && lead.class != Class::Execute;
    let trailing = last.filter(|_| {
        lead.class == Class::Read
            || lead.class == Class::Write
                && lexicon::has(
                    "log index tag label comment post record draft backup link",
                    lead.word,
                )
    });
    Reading::strictest(
        [Some(lead), trailing]
            .into_iter()
            .flatten()
            .map(|verb| reading(verb, doubtful)),
    )
}

fn read_nouns(words: &[String]) -> Option<Reading> {
    let last = &words[words.len().saturating_sub(1)..];
    let (class, noun) = if let Some(fact) = lexicon::find(FACTS, last).filter(|_| words.len() <= 3)
    {
        (Class::Read, fact)
    } else if let Some(code) = lexicon::find(CODE, words) {
        (Class::Execute, code)
    } else {
        (Class::Financial, lexicon::find(MONEY, words)?)
    };
    Some(Reading::doubtful(
        class,
        format!("name has no verb and says \"{noun}\""),
    ))
}
