//! Compares a policy with what a host has seen. A name with a typo fits nothing, and so stops nothing.

use std::collections::BTreeSet;

use super::condition::{Condition, Path, PathRoot};
use super::file::{Block, File};
use super::glob::{self, Globs};
use super::limit::Increment;
use super::syntax::{LineColumn, Mistake};
use super::who::Who;
use super::{At, Diagnostic, Policy, Severity};
use crate::identity::ServerName;
use crate::json::Json;
use crate::{naming, text};

const MAX_WARNINGS: usize = 100;
/// Bounds the search for near misses, which compares a name with each one seen.
const MAX_SEARCHES: usize = 256;
const MAX_ARGUMENTS: usize = 256;
const MAX_SCHEMA_DEPTH: usize = 8;
const MAX_NAME_BYTES: usize = 256;

/// What a host has seen.
pub struct Seen<'a> {
    pub servers: Vec<SeenServer>,
    pub users: Vec<String>,
    pub groups: Vec<String>,
    /// Asked about a group that is not in `groups`, since a directory service may list none.
    pub is_group: &'a dyn Fn(&str) -> bool,
}

pub struct SeenServer {
    /// Its name, then its former ones.
    pub names: Vec<ServerName>,
    pub tools: Vec<SeenTool>,
}

pub struct SeenTool {
    pub name: String,
    /// False if it was only called. A model can make a name up.
    pub listed: bool,
    /// As [`argument_names`] gives them.
    pub arguments: Option<Vec<String>>,
}

/// The names in a tool's schema, such as `edits` and `edits.oldText`. `None` if it may take others.
pub fn argument_names(tool: Json<'_>) -> Option<Vec<String>> {
    let schema = tool.get("inputSchema")?;
    let mut names = Vec::new();
    add_properties(schema, "", &mut names);
    Some(names).filter(|names| is_closed(schema) && names.len() < MAX_ARGUMENTS)
}

fn is_closed(schema: Json<'_>) -> bool {
    let others = schema.get("additionalProperties");
    let openings = ["anyOf", "oneOf", "allOf", "$ref", "patternProperties"];
    schema.get("properties").is_some()
        && others.is_none_or(|others| others.as_bool() == Some(false))
        && openings.iter().all(|key| schema.get(key).is_none())
}

fn add_properties(schema: Json<'_>, prefix: &str, names: &mut Vec<String>) {
    if !is_closed(schema) || prefix.matches('.').count() >= MAX_SCHEMA_DEPTH {
        return;
    }
    for (key, property) in schema.get("properties").into_iter().flat_map(Json::entries) {
        if names.len() >= MAX_ARGUMENTS {
            return;
        }
        let name = format!("{prefix}{}", text::clipped(&key, MAX_NAME_BYTES));
        let inner = property.get("items").unwrap_or(property);
        add_properties(inner, &format!("{name}."), names);
        names.push(name);
    }
}

impl Policy {
    /// Warnings about the names that fit nothing seen.
    pub fn compare(&self, seen: &Seen<'_>) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for file in &self.files {
            let mut comparison = Comparison {
                file,
                seen,
                searches: 0,
                problems: Vec::new(),
            };
            comparison.run();
            let mut problems = comparison.problems;
            problems.sort_by_key(|problem| problem.at.map(|at| at.line));
            let problems = problems.into_iter().take(MAX_WARNINGS);
            warnings.extend(problems.map(|it| it.into_diagnostic(Severity::Warning, &file.path)));
        }
        warnings.dedup();
        warnings
    }
}

struct Comparison<'a> {
    file: &'a File,
    seen: &'a Seen<'a>,
    searches: usize,
    problems: Vec<Mistake>,
}

impl Comparison<'_> {
    fn run(&mut self) {
        let file = self.file;
        let exceptions = file.exceptions.iter().map(|exception| &exception.who);
        for who in file.matches.iter().chain(&file.unless).chain(exceptions) {
            self.who(who);
        }
        for group in &file.written_approvers {
            self.group(group);
        }

        let wanted = file.matches.as_ref().and_then(|who| who.server.as_ref());
        let mut servers: Vec<&SeenServer> = self.seen.servers.iter().collect();
        servers.retain(|server| wanted.is_none_or(|globs| !fitting(globs, server).is_empty()));
        // Only then is a tool that none of them lists known not to exist.
        let has_all_lists = wanted.is_some_and(|globs| {
            let listed = servers
                .iter()
                .filter(|it| it.tools.iter().any(|tool| tool.listed));
            let found: BTreeSet<usize> = listed.flat_map(|it| fitting(globs, it)).collect();
            found.len() == globs.patterns().len()
                && !globs.patterns().iter().any(|it| glob::is_wild(it))
        });
        let tools = servers.iter().flat_map(|server| &server.tools);
        let mut tools: Vec<&SeenTool> = tools.collect();
        self.tool_names(&file.hide, &tools, has_all_lists);
        self.tool_names(&file.tools, &tools, has_all_lists);
        tools.retain(|tool| tool.listed);

        let mut by_block = vec![Vec::new(); file.tool_blocks.len()];
        for tool in &tools {
            for at in file.tools.fitting(&tool.name) {
                by_block[at].push(*tool);
            }
        }
        let blocks = file.tool_blocks.iter().zip(file.tools.patterns());
        for ((block, pattern), tools) in blocks.zip(by_block) {
            self.block(block, &tools, has_all_lists || !glob::is_wild(pattern));
        }
        if let Some(block) = &file.all_tools {
            self.block(block, &tools, has_all_lists);
        }
    }

    /// A server or a user that was not seen may come later, so only a near miss counts.
    fn who(&mut self, who: &Who) {
        if let Some(globs) = &who.server {
            let servers = self.seen.servers.iter();
            let found: BTreeSet<usize> =
                servers.clone().flat_map(|it| fitting(globs, it)).collect();
            let others = servers.filter(|server| fitting(globs, server).is_empty());
            let others = others.filter_map(|server| server.names.first());
            let others: Vec<&str> = others.map(ServerName::as_str).collect();
            self.unfitting(globs, &found, &others, "server seen here", false);
        }
        if let Some(globs) = &who.user {
            let users = self.seen.users.iter().map(String::as_str);
            let found = users.clone().flat_map(|user| globs.fitting(user)).collect();
            let others: Vec<&str> = users.filter(|user| !globs.fits(user)).collect();
            self.unfitting(globs, &found, &others, "user seen here", false);
        }
        for group in who.group.iter().flat_map(Globs::patterns) {
            if !glob::is_wild(group) && group.parse::<u32>().is_err() {
                self.group(group);
            }
        }
    }

    fn group(&mut self, name: &At<String>) {
        let groups = &self.seen.groups;
        if !groups.contains(name) && !(self.seen.is_group)(name) {
            let meant = self.near_miss(name, groups.iter().map(String::as_str));
            let message = format!("this host has no group `{}`", name.value);
            let problem = name.place().problem(message);
            self.warn(problem, meant, "create it, or remove it here");
        }
    }

    fn tool_names(&mut self, globs: &Globs, tools: &[&SeenTool], has_all_lists: bool) {
        let names = tools.iter().map(|tool| tool.name.as_str());
        let found = names.flat_map(|name| globs.fitting(name)).collect();
        let names = tools
            .iter()
            .filter(|it| it.listed)
            .map(|it| it.name.as_str());
        let spelt_out: BTreeSet<&str> = globs.patterns().iter().map(|it| it.as_str()).collect();
        let others: Vec<&str> = names.filter(|name| !spelt_out.contains(name)).collect();
        self.unfitting(globs, &found, &others, "tool seen here", has_all_lists);
    }

    /// Warns of the patterns whose positions are not in `found`.
    fn unfitting(
        &mut self,
        globs: &Globs,
        found: &BTreeSet<usize>,
        others: &[&str],
        what: &str,
        is_complete: bool,
    ) {
        for (position, pattern) in globs.patterns().iter().enumerate() {
            if found.contains(&position) {
                continue;
            }
            let meant = self.near_miss(pattern, others.iter().copied());
            // A glob such as `delete_*` may be there for tools to come.
            if meant.is_some() || (is_complete && !glob::is_wild(pattern)) {
                let message = format!("`{}` fits no {what}", pattern.value);
                let problem = pattern.place().problem(message);
                self.warn(problem, meant, "`mcpfence tools` lists them");
            }
        }
    }

    /// `is_complete` if the block can apply to no tools but these.
    fn block(&mut self, block: &Block, tools: &[&SeenTool], is_complete: bool) {
        let schemas: Option<Vec<_>> = tools.iter().map(|tool| tool.arguments.as_ref()).collect();
        let Some(schemas) = schemas.filter(|_| is_complete && !tools.is_empty()) else {
            return;
        };
        let names: BTreeSet<&str> = schemas.into_iter().flatten().map(String::as_str).collect();
        for condition in block.rules.iter().flat_map(|rule| &rule.conditions) {
            self.condition(condition, &names);
        }
        for limit in &block.limits {
            if let Increment::From(path) = &limit.increment
                && let Some(name) = lacking(path, &names)
            {
                let meant = self.near_miss(&name, names.iter().copied());
                self.warn_of_argument(limit.id.at, path, meant);
            }
        }
    }

    /// A list of paths may cover tools to come, so there only a near miss counts, unless all lack.
    fn condition(&mut self, condition: &Condition, names: &BTreeSet<&str>) {
        let paths = &condition.paths;
        let all_lack = paths.iter().all(|path| lacking(path, names).is_some());
        let read: Vec<String> = paths.iter().map(dotted).collect();
        for path in paths {
            let Some(name) = lacking(path, names) else {
                continue;
            };
            let unread = names
                .iter()
                .filter(|it| !read.iter().any(|read| read == *it));
            let meant = self.near_miss(&name, unread.copied());
            if meant.is_some() || all_lack {
                self.warn_of_argument(condition.at, path, meant);
            }
        }
    }

    fn warn_of_argument(&mut self, at: LineColumn, path: &Path, meant: Option<&str>) {
        let message = format!("no tool that this applies to takes `{}`", path.text);
        // The last name alone, since the schemas' names leave out where `[]` goes.
        let meant = meant.and_then(|name| name.rsplit('.').next());
        self.warn(at.problem(message), meant, "see the tool's input schema");
    }

    fn warn(&mut self, problem: Mistake, meant: Option<&str>, otherwise: &str) {
        self.problems.push(match meant {
            Some(name) => problem.fix(format!("did you mean `{name}`?")),
            None => problem.fix(otherwise),
        });
    }

    fn near_miss<'n>(
        &mut self,
        word: &str,
        names: impl Iterator<Item = &'n str>,
    ) -> Option<&'n str> {
        self.searches += 1;
        if self.searches > MAX_SEARCHES {
            return None;
        }
        let near = names.filter_map(|name| Some((distance(word, name)?, name)));
        near.min().map(|(_, name)| name)
    }
}

/// The positions of the patterns that fit any name of a server.
fn fitting(globs: &Globs, server: &SeenServer) -> Vec<usize> {
    let mut found = Vec::new();
    for name in &server.names {
        found.extend(globs.fitting(name.as_str()));
        for spelling in naming::spellings(name.as_str()) {
            found.extend(globs.fitting(&spelling));
        }
    }
    found
}

fn dotted(path: &Path) -> String {
    path.keys().collect::<Vec<_>>().join(".")
}

/// The path up to its first name that the schemas lack, as far as they go into detail.
fn lacking(path: &Path, names: &BTreeSet<&str>) -> Option<String> {
    if path.root != PathRoot::Args {
        return None;
    }
    let mut parent = String::new();
    for key in path.keys() {
        let is_detailed = parent.is_empty() || names.iter().any(|it| it.starts_with(&parent));
        let name = format!("{parent}{key}");
        if !names.contains(name.as_str()) {
            return Some(name).filter(|_| is_detailed);
        }
        parent = name + ".";
    }
    None
}

/// How many slips of the hand turn `name` into `word`, if they are few.
fn distance(word: &str, name: &str) -> Option<usize> {
    let plain_word = letters(word);
    let plain_name = letters(name);
    // A client puts the server before a tool's name, and people leave out a package's scope.
    let has_prefix = ["__", "/", "."]
        .iter()
        .any(|it| word.ends_with(&format!("{it}{name}")));
    let lacks_scope = word.split_once(':').is_some_and(|(_, rest)| {
        name.ends_with(&format!("/{rest}")) || name.ends_with(&format!(":{rest}"))
    });
    if has_prefix || lacks_scope {
        return Some(1);
    }
    let allowed = match plain_word.len() {
        0..=3 => 0,
        4..=11 => 1,
        _ => 2,
    };
    if let Some(start) = word.strip_suffix('*') {
        // The glob is compared with as much of the name as it spells out.
        let start = letters(start);
        let head: String = plain_name.chars().take(start.chars().count()).collect();
        let edits = strsim::osa_distance(&start, &head);
        return Some(edits).filter(|edits| *edits <= allowed.min(1) && start.len() > 4);
    }
    if plain_word.len().abs_diff(plain_name.len()) > allowed {
        return None;
    }
    Some(strsim::osa_distance(&plain_word, &plain_name)).filter(|edits| *edits <= allowed)
}

/// Case and separators make no difference to a reader.
fn letters(text: &str) -> String {
    let mut letters = text::clipped(text, MAX_NAME_BYTES).to_lowercase();
    letters.retain(char::is_alphanumeric);
    letters
}
