//! Reads a tool's arguments, which can show that it does more than its name admits.

use super::{Class, Reading, lexicon, name, words};
use crate::json::Json;

/// Bounds the work on a schema of any size.
const MAX_ENTRIES: usize = 200;

/// Arguments whose allowed values choose what the tool does.
const SELECTORS: &str = "action operation op method command mode verb";
const PROGRAMS: &str = "command cmd script sql javascript js cypher shell";
const PAYEES: &str = "currency recipient payee destination to wallet iban";

/// A reading more careful than `class`, if the arguments call for one.
pub(crate) fn tighten(schema: Json<'_>, class: Option<Class>) -> Option<Reading> {
    let arguments: Vec<(Vec<String>, Json<'_>)> = schema
        .get("properties")?
        .entries()
        .take(MAX_ENTRIES)
        .map(|(key, value)| (words::of_name(&key), value))
        .collect();
    let mut readings: Vec<Reading> = arguments
        .iter()
        .filter_map(|(key, value)| read_argument(key, *value, class))
        .collect();
    // A quote or a conversion takes an amount too, and only reads.
    if class != Some(Class::Read)
        && arguments
            .iter()
            .any(|(key, _)| lexicon::find("amount", key).is_some())
        && let Some(payee) = arguments
            .iter()
            .find_map(|(key, _)| lexicon::find(PAYEES, key))
    {
        let why = format!("takes \"amount\" and \"{payee}\"");
        readings.push(Reading::sure(Class::Financial, why));
    }
    Reading::strictest(readings).filter(|reading| reading.class > class.unwrap_or(Class::Write))
}

fn read_argument(key: &[String], argument: Json<'_>, class: Option<Class>) -> Option<Reading> {
    let noun = &key[key.len().checked_sub(1)?..];
    if let Some(choices) = argument.get("enum") {
        let selector = lexicon::find(SELECTORS, key).filter(|_| key.len() == 1)?;
        let choices = choices
            .items()
            .take(MAX_ENTRIES)
            .filter_map(|choice| choice.as_str());
        let readings = choices.filter_map(|choice| name::read(&words::of_name(&choice)));
        let strictest = Reading::strictest(
            readings.filter(|reading| !reading.doubtful && reading.class != Class::Other),
        )?;
        let why = strictest
            .why
            .replacen("name", &format!("a choice of \"{selector}\""), 1);
        return Some(Reading::sure(strictest.class, why));
    }
    // A tool that saves a script need not run it.
    if class == Some(Class::Write) {
        return None;
    }
    let kind = argument.get("type").and_then(Json::as_str);
    if matches!(kind.as_deref(), Some("boolean" | "number" | "integer")) {
        return None;
    }
    let program = lexicon::find(PROGRAMS, noun).or_else(|| {
        // `code` may be a country's, and `query` a few keywords.
        let description = argument.get("description").and_then(Json::as_str);
        let described = words::of_prose(&description.unwrap_or_default()).concat();
        let runs = lexicon::find("sql cypher python javascript", &described)
            .and(lexicon::find("execute run evaluate", &described));
        runs.and(lexicon::find("code query statement expression", noun))
    })?;
    Some(Reading::sure(
        Class::Execute,
        format!("takes a program in \"{program}\""),
    ))
}
