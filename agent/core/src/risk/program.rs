//! Tells a tool that runs whatever it is given from one that runs a fixed thing.

use super::objects::{CODE, DATABASES, QUERY_LANGUAGES};
use super::wording::Wording;
use super::words::WordList;
use super::{Class, description};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    /// Code or shell commands.
    Code,
    /// SQL or the like, which stays inside its database.
    Query,
    /// A query that the server promises to refuse if it writes.
    ReadingQuery,
}

static RUNNING: WordList = WordList::new("run execute exec eval evaluate inject send interact");
static RUNNABLE: WordList = WordList::new("code python expression snippet cli stdin arbitrary");
/// Words that, in a name, need no object.
static EVALUATING: WordList = WordList::new("exec sudo");

/// The kind of program that the caller may choose freely, if any.
pub(super) fn taken_by(tool: &Wording<'_>, class: Class) -> Option<Program> {
    if !class.is_dangerous() {
        return None;
    }
    let executes = class == Class::Execute;
    let argument = tool.arguments.iter().find_map(|it| it.program());
    let is_query = match argument {
        Some(noun) => matches!(noun, "sql" | "cypher" | "query" | "statement"),
        None => names_a_query(tool.name) || names_a_query(tool.opening),
    };
    // No description makes a mere query of `run_command`.
    let names_code = CODE.has_any(tool.name) && !QUERY_LANGUAGES.has_any(tool.name);
    if is_query && !names_code {
        if !executes && argument.is_none() {
            return None;
        }
        if description::promises_to_only_read(tool.opening) {
            return Some(Program::ReadingQuery);
        }
        return Some(Program::Query);
    }
    // `deploy_js_app` is no interpreter, and `delete_script` runs nothing.
    let is_named = CODE.last(tool.name).is_some()
        || tool.name.first().is_some_and(|first| CODE.has(first))
        || matches!(
            tool.name.last(),
            Some(&("eval" | "evaluate" | "execute" | "python"))
        );
    if (executes && is_named)
        || EVALUATING.last(tool.name).is_some()
        || (executes && EVALUATING.has_any(tool.name))
        || (argument.is_some() && (executes || RUNNING.has_any(tool.opening)))
        || says_it_runs_code(tool.name)
        || says_it_runs_code(tool.opening)
    {
        return Some(Program::Code);
    }
    None
}

fn names_a_query(words: &[&str]) -> bool {
    let says_query = words.iter().any(|it| matches!(*it, "query" | "queries"));
    let is_query = QUERY_LANGUAGES.has_any(words) || (says_query && DATABASES.has_any(words));
    is_query && !CODE.has_any(words)
}

/// "Run a Python snippet", "Send input to a process".
fn says_it_runs_code(words: &[&str]) -> bool {
    let Some(at) = words.iter().position(|word| RUNNING.has(word)) else {
        return false;
    };
    let object = &words[at + 1..words.len().min(at + 7)];
    if matches!(words[at], "send" | "sends" | "interact") {
        return CODE.has_any(object) || object.contains(&"process");
    }
    CODE.has_any(object) || RUNNABLE.has_any(object)
}
