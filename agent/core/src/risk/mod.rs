//! Guesses what a tool can do from how its server presents it.
//!
//! The name and the description each give a reading, and the more careful one wins unless the
//! name is ambiguous. The schema and the annotations can then only tighten the result.
//!
//! The rules use lists of ordinary verbs and nouns, and know no server or tool by name. An unknown
//! verb gives `other`, or `read` before a noun such as "history". A tool that was never listed is
//! classified by its name. A hint is ignored if at least five tools of a list have it, and nine in
//! ten.
//!
//! The confidence says how many sources agree. On the model-labelled set of docs/risk.md, with
//! whole definitions, high confidence was right for 229 of 230 tools, medium for 21 of 22, and low
//! for 2 of 12. The goal for the class is 90% by name and 95% with descriptions.

mod class;
mod description;
mod hints;
mod name;
mod nouns;
mod objects;
mod program;
mod reach;
mod reading;
mod schema;
mod verbs;
mod wording;
mod words;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::Display;

pub use class::Class;
pub use hints::BlanketHints;
pub use reach::Reach;

use crate::json::Json;
use hints::Hints;
use program::Program;
use reading::Reading;
use schema::Argument;
use wording::Wording;

/// A class and the reasons for it. The evidence quotes only our own word lists, never the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assessment {
    pub class: Class,
    pub evidence: Vec<String>,
    #[serde(default)]
    pub confidence: Confidence,
    #[serde(default)]
    pub reach: Reach,
    /// It runs whatever code, shell command or unrestricted SQL it is given.
    #[serde(default)]
    pub runs_any_code: bool,
}

/// How far the sources of a class agree. For `other` it is low, unless the tool only waits or thinks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Confidence {
    #[default]
    Low,
    Medium,
    High,
}

/// Classifies a definition by itself, so that each of its hints counts.
pub fn classify(tool: Json<'_>) -> Assessment {
    classify_listed(tool, BlanketHints::default())
}

/// Classifies one entry of a `tools/list` result, whose blanket hints are `blanket`.
pub fn classify_listed(tool: Json<'_>, blanket: BlanketHints) -> Assessment {
    let name = text(tool, "name").unwrap_or_default();
    let description = text(tool, "description")
        .or_else(|| text(tool, "title"))
        .unwrap_or_default();
    // The Python SDK saves a list with its own names for the keys.
    let input = tool.get("inputSchema").or_else(|| tool.get("input_schema"));
    let arguments = input.map(schema::arguments).unwrap_or_default();
    let hints = Hints::of(tool.get("annotations"), blanket);
    assess(&name, &description, &arguments, hints)
}

/// Classifies a tool that was called without ever being listed.
pub fn classify_name(name: &str) -> Assessment {
    assess(name, "", &[], Hints::default())
}

fn text<'a>(tool: Json<'a>, key: &str) -> Option<Cow<'a, str>> {
    tool.get(key)?.as_str().filter(|it| !it.trim().is_empty())
}

fn assess(name: &str, description: &str, arguments: &[Argument<'_>], hints: Hints) -> Assessment {
    let name = words::spaced_name(name);
    let name = name::words(&name);
    let description = words::spaced_prose(description);
    let sentences = words::sentences(&description);

    let named = name::read(&name);
    let described = description::read(&sentences, &name);
    let by_prose = decide_between(named.as_ref(), described.as_ref());
    // Arguments can show that a tool does more than it says, but not that it does no more.
    let taken = schema::read(arguments, by_prose).filter(|it| match by_prose {
        Some(class) => it.class >= class,
        None => it.class.is_dangerous(),
    });
    let by_definition = taken.as_ref().map(|it| it.class).or(by_prose);
    let hinted = hints.tighten(&name, by_definition);
    let class = hinted.as_ref().map(|it| it.class).or(by_definition);
    let class = class.unwrap_or(Class::Other);
    // Waiting is weighed as a read, so that any sign of danger wins.
    let is_idle = class <= Class::Write && name::is_idle(&name);

    // A name with no verb is often that of a tool that lists, creates and deletes.
    let may_list = named.is_none() && class != Class::Other;
    let says_it_reads = named
        .iter()
        .chain(&described)
        .any(|it| it.class == Class::Read);
    let returns_data = may_list || (says_it_reads && !is_idle);
    let opening = sentences.get(description::opening_at(&sentences).unwrap_or(0));
    let wording = Wording {
        name: &name,
        opening: opening.map_or(&[], Vec::as_slice),
        arguments,
    };
    let program = program::taken_by(&wording, class);
    let readings: Vec<Reading> = [named, described, taken].into_iter().flatten().collect();
    let confidence = if is_idle && class == Class::Write {
        Confidence::Low
    } else {
        confidence(class, &readings, hints)
    };
    Assessment {
        class: if is_idle { Class::Other } else { class },
        confidence,
        evidence: evidence(class, hinted.into_iter().chain(readings)),
        reach: reach::of(&wording, class, returns_data, program),
        runs_any_code: matches!(program, Some(Program::Code | Program::Query)),
    }
}

fn decide_between(named: Option<&Reading>, described: Option<&Reading>) -> Option<Class> {
    let (Some(named), Some(described)) = (named, described) else {
        return named.or(described).map(|it| it.class);
    };
    Some(match (named.doubtful, described.doubtful) {
        (true, false) if described.class == Class::Read => Class::Read,
        (false, true) => named.class,
        _ => named.class.max(described.class),
    })
}

fn confidence(class: Class, readings: &[Reading], hints: Hints) -> Confidence {
    let hints_agree = hints.agree_with(class);
    let mut support = usize::from(hints_agree == Some(true));
    let mut is_disputed = hints_agree == Some(false);
    for reading in readings {
        if reading.class != class {
            is_disputed |= !reading.doubtful;
        } else if reading.doubtful {
            support += 1;
        } else {
            support += 2;
        }
    }
    match support {
        _ if class == Class::Other => Confidence::Low,
        3.. if !is_disputed => Confidence::High,
        3.. => Confidence::Medium,
        2 if !is_disputed => Confidence::Medium,
        _ => Confidence::Low,
    }
}

fn evidence(class: Class, readings: impl Iterator<Item = Reading>) -> Vec<String> {
    let agreeing = readings.filter(|reading| reading.class == class);
    let mut evidence: Vec<String> = agreeing.map(|reading| reading.why).collect();
    if evidence.is_empty() {
        evidence.push("no known verb in the name or description".into());
    }
    evidence
}
