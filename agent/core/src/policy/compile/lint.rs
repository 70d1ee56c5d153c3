//! Warnings about what is valid, and can hardly be meant.

use std::cmp::Ordering;

use super::Compiler;
use crate::policy::condition::NoFacts;
use crate::policy::condition::{
    Condition, Context, Literal, PathRoot, Quantifier, Selected, Test, Truth,
};
use crate::policy::document::WrittenWho;
use crate::policy::file::{Block, Effect, Rule};
use crate::policy::syntax::{Mistake, suggest};
use crate::policy::{At, glob};
use crate::risk::Class;

const SERVER_KINDS: [&str; 8] = [
    "npm:", "jsr:", "py:", "java:", "go:", "oci:", "url:", "exe:",
];
const BLOCK_KEYS: [&str; 3] = ["all_tools", "prompts", "resources"];
const PATTERN_OPENERS: [char; 4] = ['*', '?', '[', '{'];

impl Compiler {
    pub(super) fn lint_tool_name(&mut self, pattern: &At<String>) {
        if let Some(problem) = odd_tool_name(pattern) {
            self.warn(problem.or_at(pattern.place()));
        }
    }

    pub(super) fn lint_tool(&mut self, pattern: &At<String>, block: &Block) {
        self.lint_tool_name(pattern);
        let at = pattern.place();
        let name = pattern.as_str();
        if BLOCK_KEYS.contains(&name) {
            let message = format!("under `tools`, `{name}` is the name of one tool");
            self.warn_at(at, message, "indent it as far as `tools` itself");
        }
        let is_bare = block.rules.is_empty() && block.limits.is_empty();
        if !block.lists && is_bare && self.file.default_deny.is_some() {
            let message = "`*` lists no tool, so `default: deny` still denies each one";
            self.warn_at(at, message, "name the tools, or use `default: allow`");
        }
        if !glob::is_wild(name) && self.file.hide.fits(name) && !is_bare {
            let message = format!("these rules can never match: `{name}` is hidden");
            self.warn_at(at, message, "remove them, or take the tool out of `hide`");
        }
    }

    pub(super) fn lint_who(&mut self, who: &WrittenWho) {
        let lists = [&who.server, &who.client, &who.user, &who.group, &who.cgroup];
        for list in lists.into_iter().flatten().filter(|list| list.is_empty()) {
            let message = "an empty list can never match";
            self.warn_at(list.place(), message, "remove the key to match all");
        }
        for name in items(&who.client) {
            if !may_start_with(name, &SERVER_KINDS) || has_version(name) {
                let fix =
                    "write its name as `mcpfence sessions` shows it, such as npm:@openai/codex";
                self.never_matches(name, "client", fix);
            }
        }
        for name in items(&who.server).filter(|name| !may_start_with(name, &SERVER_KINDS)) {
            let fix = "names start with npm:, py:, oci:, url:, exe: or the like, as `mcpfence servers` shows";
            self.never_matches(name, "server", fix);
        }
        for name in items(&who.server).filter(|name| has_version(name)) {
            self.never_matches(
                name,
                "server",
                "names have no version, tag or digest; use `version` beside `server`",
            );
        }
        for name in items(&who.server) {
            if let Some(meant) = bridge_name(name).filter(|meant| *meant != name.value) {
                let fix = format!("a bridge is named by its host alone; write `{meant}`");
                self.never_matches(name, "server", &fix);
            }
        }
        for gid in items(&who.group).filter(|name| name.parse::<u32>().is_ok()) {
            let message = "a number matches only a group that has no name";
            self.warn_at(gid.place(), message, "write the group's name");
        }
        for path in items(&who.cgroup) {
            if !may_start_with(path, &["/"]) || path.starts_with("/sys/fs/cgroup") {
                let fix = "write it as in /proc/self/cgroup, such as /user.slice/*";
                self.never_matches(path, "cgroup", fix);
            }
        }
    }

    fn never_matches(&mut self, pattern: &At<String>, what: &str, fix: &str) {
        let message = format!("`{}` can never match a {what}", pattern.value);
        self.warn_at(pattern.place(), message, fix);
    }

    pub(super) fn lint_rule(&mut self, pointer: &str, rule: &Rule) {
        if rule.conditions.is_empty() && rule.effect == Effect::Require {
            let message = "this rule has no conditions, so it can never deny";
            self.warn_at(rule.id.at, message, "add one, or remove the rule");
        }
        for (index, condition) in rule.conditions.iter().enumerate() {
            let wants_one = matches!(&condition.test, Test::Contains(_))
                || matches!(&condition.test, Test::Among { values, negated: false } if values.len() == 1);
            if wants_one && rule.effect == Effect::Require && condition.reads(PathRoot::Called) {
                let message = "this holds for an agent that has called nothing, and fails after any other call";
                let fix = "`require` tests every earlier call; it cannot ask that one was made";
                self.warn_at(condition.at, message, fix);
            }
            let earlier = &rule.conditions[..index];
            let cause = never_true(pointer, condition).or_else(|| {
                let other = earlier.iter().find(|other| contradict(other, condition))?;
                Some(format!(
                    "it contradicts line {}, and conditions must all hold",
                    other.at.line
                ))
            });
            if let Some(cause) = cause {
                let message = format!("`{}` can never match", condition.text);
                self.warn(condition.at.problem(message).fix(cause));
            } else {
                self.lint_values(condition);
            }
        }
    }

    fn lint_values(&mut self, condition: &Condition) {
        let Test::Among { values, .. } = &condition.test else {
            return;
        };
        for value in values {
            let Literal::Text(word) = value else { continue };
            let classes = Class::ALL.map(Class::as_str);
            if only_reads(condition, PathRoot::Risk) && !classes.contains(&word.as_str()) {
                let message = format!("`{word}` is not a risk class, and can never match");
                self.warn_at(condition.at, message, &suggest(word, classes));
            } else if only_reads(condition, PathRoot::Id) && !word.contains('/') {
                let message = format!("`{word}` can never match `tool.id`");
                let fix = "write <server>/<tool>, or use `tool.name`";
                self.warn_at(condition.at, message, fix);
            }
        }
    }
}

/// Whether a tool's name gets a warning, unless a backslash before it shows that it is meant.
pub fn looks_like_mistake(tool: &str) -> bool {
    odd_tool_name(tool).is_some() || BLOCK_KEYS.contains(&tool)
}

fn items(list: &Option<At<Vec<At<String>>>>) -> impl Iterator<Item = &At<String>> {
    list.iter().flat_map(|list| list.iter())
}

fn odd_tool_name(pattern: &str) -> Option<Mistake> {
    let is_regex = pattern.starts_with('^') || pattern.contains(['|', '$']);
    let is_list = pattern.contains(' ') || (pattern.contains(',') && !pattern.contains('{'));
    let prefixed = pattern.strip_prefix("mcp__");
    let fix = if pattern.starts_with('\\') {
        return None;
    } else if is_regex || is_list {
        "write one name or glob, such as get_* or {read,write}_file".to_owned()
    } else if let Some(rest) = prefixed {
        let name = rest.split_once("__").map_or("*", |(_, name)| name);
        format!(
            "only the client knows it by that name; write `{name}`, and name the server under `match`"
        )
    } else if pattern.contains(".*") || pattern.contains(".+") {
        let glob = pattern.replace(".*", "*").replace(".+", "?*");
        format!("this is a glob, not a regex; write `{glob}`, or [.] for a dot")
    } else {
        return None;
    };
    Some(Mistake::new(format!("`{pattern}` can hardly match a tool")).fix(fix))
}

/// What a bridge to this URL is called.
fn bridge_name(pattern: &str) -> Option<String> {
    let url = pattern.strip_prefix("url:")?.to_ascii_lowercase();
    let (default_port, rest) = match url.split_once("://") {
        Some(("http", rest)) => (":80", rest),
        Some((_, rest)) => (":443", rest),
        None => ("", url.as_str()),
    };
    let host = rest.split('/').next()?;
    let host = host.strip_suffix(default_port).unwrap_or(host);
    Some(format!("url:{host}"))
}

fn may_start_with(pattern: &str, starts: &[&str]) -> bool {
    let fixed = pattern.split(PATTERN_OPENERS).next().unwrap_or_default();
    let is_open = fixed.len() < pattern.len();
    starts
        .iter()
        .any(|start| fixed.starts_with(start) || (is_open && start.starts_with(fixed)))
}

fn has_version(server: &str) -> bool {
    let Some((kind, name)) = server.split_once(':') else {
        return false;
    };
    let last = name.rsplit('/').next().unwrap_or(name);
    let last = last.trim_start_matches('@');
    matches!(kind, "npm" | "py" | "oci") && !name.starts_with('/') && last.contains(['@', ':', '='])
}

fn only_reads(condition: &Condition, root: PathRoot) -> bool {
    condition.paths.iter().all(|path| path.root == root)
}

fn fails(condition: &Condition, text: &str) -> bool {
    let found = [Selected::Fact(text)];
    condition.truth(&found, &mut Context::new(Quantifier::All, &mut NoFacts)) != Truth::True
}

/// Why a condition can never hold, if it cannot.
fn never_true(pointer: &str, condition: &Condition) -> Option<String> {
    let is_empty = match &condition.test {
        Test::Among { values, negated } => values.is_empty() && !negated,
        Test::Under { trees, .. } => trees.is_empty(),
        Test::HostIn(hosts) => hosts.is_empty(),
        _ => false,
    };
    let tool = pointer
        .strip_prefix("/tools/")
        .filter(|name| !glob::is_wild(name) && !name.contains('~'));
    let is_not_uri = condition.paths.iter().all(|path| {
        path.root == PathRoot::Args && !matches!(path.text.as_str(), "args.uri" | "args.**")
    });
    let is_other_risk =
        only_reads(condition, PathRoot::Risk) && !matches!(condition.test, Test::Among { .. });
    let cause = match condition.test {
        _ if is_empty => "the list is empty",
        Test::Exists(false) if condition.optional => {
            "`optional` skips the rule when the value is absent"
        }
        Test::Exists(false) => return None,
        _ if pointer == "/resources" && is_not_uri => "a resource has only `args.uri`",
        _ if only_reads(condition, PathRoot::Risk)
            && matches!(pointer, "/prompts" | "/resources") =>
        {
            "only tools have a risk class"
        }
        _ if is_other_risk
            && Class::ALL
                .iter()
                .all(|class| fails(condition, class.as_str())) =>
        {
            "no risk class fits it"
        }
        _ if only_reads(condition, PathRoot::Name)
            && tool.is_some_and(|it| fails(condition, it)) =>
        {
            "this block is for another tool"
        }
        _ => return None,
    };
    Some(cause.into())
}

fn contradict(one: &Condition, other: &Condition) -> bool {
    if one.paths != other.paths || !matches!(one.paths.as_slice(), [path] if !path.selects_many()) {
        return false;
    }
    excludes(&one.test, &other.test) || excludes(&other.test, &one.test)
}

fn excludes(one: &Test, other: &Test) -> bool {
    match (one, other) {
        (
            Test::Among {
                values,
                negated: false,
            },
            Test::Among {
                values: others,
                negated,
            },
        ) => values
            .iter()
            .all(|value| others.contains(value) == *negated),
        (
            Test::Compare {
                bound: least,
                side: Ordering::Greater,
                or_equal,
            },
            Test::Compare {
                bound: most,
                side: Ordering::Less,
                or_equal: or_most,
            },
        ) => least > most || (least == most && !(*or_equal && *or_most)),
        (Test::Exists(false), other) => !matches!(other, Test::Exists(false)),
        _ => false,
    }
}
