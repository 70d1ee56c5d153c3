//! Guesses what a tool can do from how its server presents it.
//!
//! The name and the description each give a reading, and the more careful one wins unless the
//! name is ambiguous. The schema and the annotations can then only tighten the result.

mod class;
mod description;
mod lexicon;
mod name;
mod reading;
mod schema;
mod words;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::Display;

pub use class::Class;

use crate::json::Json;
use reading::Reading;

/// A class and the reasons for it. The evidence quotes only our own word lists, never the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assessment {
    pub class: Class,
    pub evidence: Vec<String>,
    #[serde(default)]
    pub confidence: Confidence,
    #[serde(default)]
    pub reach: Reach,
}

/// How far the sources of a class agree.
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

/// Classifies one entry of a `tools/list` result.
pub fn classify(tool: Json<'_>) -> Assessment {
    let name = text(tool, "name").unwrap_or_default();
    let description = text(tool, "description")
        .or_else(|| text(tool, "title"))
        .unwrap_or_default();

    let mut readings = read_prose(&name, &description);
    // The Python SDK saves a list with its own names for the keys.
    if let Some(input) = tool.get("inputSchema").or(tool.get("input_schema")) {
        readings.extend(schema::tighten(input, class_of(&readings)));
    }
    if let Some(annotations) = tool.get("annotations") {
        let class = class_of(&readings);
        readings.extend(tighten_by_annotations(annotations, &name, class));
    }
    conclude(readings)
}

fn text<'a>(tool: Json<'a>, key: &str) -> Option<Cow<'a, str>> {
    tool.get(key)?.as_str().filter(|it| !it.trim().is_empty())
}

/// Classifies a tool that was called without ever being listed.
pub fn classify_name(name: &str) -> Assessment {
    conclude(read_prose(name, ""))
}

/// The readings that count, with the deciding one last.
fn read_prose(name: &str, description: &str) -> Vec<Reading> {
    let name = lexicon::join_particles(words::of_name(name));
    match (name::read(&name), description::read(description, &name)) {
        (Some(named), Some(described)) if named.class == described.class => vec![described, named],
        (Some(named), Some(described)) => vec![decide_between(named, described)],
        (named, described) => named.or(described).into_iter().collect(),
    }
}

fn decide_between(named: Reading, described: Reading) -> Reading {
    let description_wins = match (named.doubtful, described.doubtful) {
        (true, false) if described.class == Class::Read => true,
        (false, true) => false,
        _ => described.class > named.class,
    };
    if description_wins { described } else { named }
}

/// Annotations are the server's word, so `readOnlyHint: true` never lowers a class. Nor does a
/// hint replace `execute` or `financial`: the tool would slip out of rules on those classes.
fn tighten_by_annotations(
    annotations: Json<'_>,
    name: &str,
    class: Option<Class>,
) -> Option<Reading> {
    let read_only = hint(annotations, ["readOnlyHint", "read_only_hint"]);
    // The protocol gives `destructiveHint` no meaning on a read-only tool.
    let destructive = hint(annotations, ["destructiveHint", "destructive_hint"]) == Some(true)
        && read_only != Some(true);
    match class {
        Some(Class::Execute | Class::Financial) => None,
        // The protocol sets the hint on any change that is not purely an addition.
        Some(Class::Write)
            if lexicon::find(lexicon::OVERWRITING, &words::of_name(name)).is_some() =>
        {
            None
        }
        _ if destructive => Some(Reading::sure(
            Class::Destructive,
            "annotated destructiveHint: true".into(),
        )),
        Some(Class::Read) if read_only == Some(false) => Some(Reading::sure(
            Class::Write,
            "annotated readOnlyHint: false".into(),
        )),
        _ => None,
    }
}

fn hint(annotations: Json<'_>, keys: [&str; 2]) -> Option<bool> {
    keys.iter().find_map(|key| annotations.get(key)?.as_bool())
}

fn class_of(readings: &[Reading]) -> Option<Class> {
    readings.last().map(|reading| reading.class)
}

fn conclude(readings: Vec<Reading>) -> Assessment {
    let Some(class) = class_of(&readings) else {
        return Assessment {
            class: Class::Other,
            evidence: vec!["no known verb in the name or description".into()],
            confidence: Confidence::Low,
            reach: Reach::default(),
        };
    };
    let agreeing = readings.into_iter().filter(|it| it.class == class);
    let evidence = agreeing.rev().map(|it| it.why).collect();
    Assessment {
        class,
        evidence,
        confidence: Confidence::Low,
        reach: Reach::default(),
    }
}
