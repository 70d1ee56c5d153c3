//! Reads a tool's arguments, which can show that it does more than its name admits.

use super::words::{self, WordList};
use super::{Class, Reading, name};
use crate::json::Json;

/// Bounds the work on a schema of any size.
const MAX_ENTRIES: usize = 200;

/// Arguments whose allowed values choose what the tool does.
static SELECTORS: WordList = WordList::new("action operation op method command mode verb");
static PROGRAMS: WordList = WordList::new("command cmd script sql javascript js cypher shell");
static PAYEES: WordList = WordList::new("currency recipient payee destination to wallet iban");

pub(super) struct Argument<'a> {
    /// As `words::spaced_name` gives it.
    key: String,
    schema: Json<'a>,
}

pub(super) fn arguments(schema: Json<'_>) -> Vec<Argument<'_>> {
    let entries = schema.get("properties").into_iter().flat_map(Json::entries);
    let arguments = entries.take(MAX_ENTRIES).map(|(key, schema)| Argument {
        key: words::spaced_name(&key),
        schema,
    });
    arguments.collect()
}

/// The most careful reading of the arguments of a tool whose prose gives it `class`.
pub(super) fn read(arguments: &[Argument<'_>], class: Option<Class>) -> Option<Reading> {
    let mut readings: Vec<Reading> = arguments
        .iter()
        .filter_map(Argument::read_choices)
        .collect();
    // A tool that saves a script need not run it.
    if class != Some(Class::Write)
        && let Some(program) = arguments.iter().find_map(Argument::program)
    {
        let why = format!("takes a program in \"{program}\"");
        readings.push(Reading::sure(Class::Execute, why));
    }
    // A quote or a conversion takes an amount too, and only reads.
    let mut keys = arguments.iter().flat_map(|it| it.key.split(' '));
    if class != Some(Class::Read)
        && keys.clone().any(|word| word == "amount")
        && let Some(payee) = keys.find_map(|word| PAYEES.get(word))
    {
        let why = format!("takes \"amount\" and \"{payee}\"");
        readings.push(Reading::sure(Class::Financial, why));
    }
    Reading::strictest(readings)
}

impl Argument<'_> {
    /// The last word of its name.
    fn noun(&self) -> &str {
        self.key.split_whitespace().next_back().unwrap_or_default()
    }

    /// Whether it is a URL that the tool will visit, and not one that it stores, as `logo_url` is.
    pub fn is_address(&self) -> bool {
        static PARTS: WordList =
            WordList::new("url webhook callback target page start source base website");
        matches!(self.noun(), "url" | "urls") && self.key.split_whitespace().all(|it| PARTS.has(it))
    }

    fn read_choices(&self) -> Option<Reading> {
        let selector = SELECTORS.get(self.key.trim())?;
        let choices = self.schema.get("enum")?.items().take(MAX_ENTRIES);
        let readings = choices
            .filter_map(|choice| name::read(&name::words(&words::spaced_name(&choice.as_str()?))))
            .filter(|reading| !reading.doubtful && reading.class != Class::Other);
        let strictest = Reading::strictest(readings)?;
        let source = format!("a choice of \"{selector}\"");
        let why = strictest.why.replacen("name", &source, 1);
        Some(Reading::sure(strictest.class, why))
    }

    /// Our word for the program that it takes as free text, if it takes one.
    pub fn program(&self) -> Option<&'static str> {
        // `code` may be a country's, and `query` a few keywords.
        static PERHAPS: WordList = WordList::new("code query statement expression function");
        static LANGUAGES: WordList = WordList::new("sql cypher python javascript");
        static RUNNING: WordList = WordList::new("execute run evaluate executed");

        let noun = PROGRAMS.get(self.noun()).or(PERHAPS.get(self.noun()))?;
        let kind = self.schema.get("type").and_then(Json::as_str);
        if matches!(kind.as_deref(), Some("boolean" | "number" | "integer"))
            || self.schema.get("enum").is_some()
        {
            return None;
        }
        if PROGRAMS.has(noun) {
            return Some(noun);
        }
        let described = words::spaced_prose(&self.schema.get("description")?.as_str()?);
        let described = words::split(&described);
        Some(noun).filter(|_| LANGUAGES.has_any(&described) && RUNNING.has_any(&described))
    }
}
