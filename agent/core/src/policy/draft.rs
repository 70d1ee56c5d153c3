//! The text of a suggested policy. Servers choose the names in it, so none may act as YAML or as a glob.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::compile::looks_like_mistake;
use crate::identity::ServerName;
use crate::risk::{Assessment, Class, Confidence};
use crate::text::{clipped, printable};

const GLOB_CHARACTERS: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

/// The protocol's advice is 128. The inventory may have clipped a name that is far longer.
const MAX_NAME_BYTES: usize = 200;

/// Comments line up after entries of up to this width.
const MAX_ALIGNED: usize = 40;

const OPENING: &str = "\
# Written by `mcpfence policy suggest`. Each tool's class is a guess from what its server says
# about it, so read the lists before you enforce them.
version: \"1\"";
const OBSERVE: &str =
    "mode: observe  # records what it would stop; change to `enforce` when that looks right";
const ENFORCE: &str = "mode: enforce  # `observe` only records what it would stop";
const DEFAULTS: &str = "\
default: deny  # a tool that is not named below, such as a new one
# pin: true    # hide a tool whose definition changes, until `mcpfence tools accept`";
const APPROVERS: &str = "# approvers: [security]  # groups that may approve; root always may";
const NO_SERVER: &str = "\
# This denies the tools of every other server. Put the name from `mcpfence servers` here.
match: {server: [\"*\"]}";
const SEVERAL_SERVERS: &str =
    "# These servers share the lists below; `policy suggest --out DIR` writes a file for each.";
const LEFT_OUT: &str = "# Left out, and so denied, because of their unusual names:";

/// A part of a draft, whose tools have one rule. The later holds a tool more tightly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Read,
    Idle,
    Write,
    Execute,
    Other,
    Financial,
    AnyCode,
    Hidden,
}

impl Section {
    const UNDER_TOOLS: [Self; 7] = [
        Self::Read,
        Self::Idle,
        Self::Write,
        Self::Execute,
        Self::AnyCode,
        Self::Financial,
        Self::Other,
    ];

    fn comment(self) -> &'static str {
        match self {
            Self::Read => {
                "Read: allowed. A read can still return a secret, or carry data out in a URL."
            }
            Self::Idle => "Only waits or thinks: 30 a minute for each user.",
            Self::Write => "Write: 30 a minute for each user.",
            Self::Execute => {
                "Execute: 10 a minute for each user. Each runs, starts or stops something."
            }
            Self::AnyCode => {
                "Runs any code or SQL, and so can do what hidden tools do: a person approves each call."
            }
            Self::Financial => "Financial: a person approves each call.",
            Self::Other => "Not classified: a person approves each call.",
            Self::Hidden => "Destructive: denied, and removed from the list that the model sees.",
        }
    }

    fn needs_approval(self) -> bool {
        matches!(self, Self::AnyCode | Self::Financial | Self::Other)
    }
}

pub struct DraftTool {
    pub name: String,
    pub class: Class,
    pub confidence: Confidence,
    pub runs_any_code: bool,
    pub evidence: Vec<String>,
    /// False if it was only ever called, so that its name is all that is known.
    pub listed: bool,
}

impl DraftTool {
    pub fn new(name: String, assessment: &Assessment, listed: bool) -> Self {
        Self {
            name,
            class: assessment.class,
            confidence: assessment.confidence,
            runs_any_code: assessment.runs_any_code,
            evidence: assessment.evidence.clone(),
            listed,
        }
    }

    fn section(&self) -> Section {
        match self.class {
            Class::Destructive => Section::Hidden,
            _ if self.runs_any_code => Section::AnyCode,
            Class::Read => Section::Read,
            Class::Write => Section::Write,
            Class::Execute => Section::Execute,
            Class::Financial => Section::Financial,
            Class::Other if self.confidence > Confidence::Low => Section::Idle,
            Class::Other => Section::Other,
        }
    }
}

pub struct Draft {
    servers: Vec<ServerName>,
    tools: Vec<DraftTool>,
    /// Names that cannot be written down safely. `default: deny` covers them.
    left_out: Vec<DraftTool>,
    observe: bool,
}

impl Draft {
    /// Where a name occurs twice, the tighter rule counts.
    pub fn new(by_server: BTreeMap<Option<ServerName>, Vec<DraftTool>>, observe: bool) -> Self {
        let servers = by_server.keys().flatten().cloned().collect();
        let mut tools: Vec<DraftTool> = by_server.into_values().flatten().collect();
        tools.sort_by(|a, b| {
            (&a.name, b.section(), b.listed).cmp(&(&b.name, a.section(), a.listed))
        });
        tools.dedup_by(|later, first| later.name == first.name);
        let (tools, left_out) = tools.into_iter().partition(|tool| is_literal(&tool.name));
        Self {
            servers,
            tools,
            left_out,
            observe,
        }
    }

    pub fn tool_count(&self) -> usize {
        self.tools.len() + self.left_out.len()
    }

    fn in_section(&self, section: Section) -> Vec<&DraftTool> {
        self.tools
            .iter()
            .filter(|tool| tool.section() == section)
            .collect()
    }

    fn write_head(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mode = if self.observe { OBSERVE } else { ENFORCE };
        writeln!(f, "{OPENING}\n{mode}\n{DEFAULTS}")?;
        if self.tools.iter().any(|it| it.section().needs_approval()) {
            writeln!(f, "{APPROVERS}")?;
        }
        match self.servers.len() {
            0 => return writeln!(f, "\n{NO_SERVER}"),
            1 => writeln!(f, "\n# Other servers are not affected.")?,
            _ => writeln!(f, "\n{SEVERAL_SERVERS}")?,
        }
        writeln!(f, "match:\n  server:")?;
        for server in &self.servers {
            // A wider `match` can only restrict more.
            let glob = server.as_str().replace(GLOB_CHARACTERS, "*");
            let glob = glob.replace(char::is_whitespace, "*");
            writeln!(f, "    - {}", quoted(&glob))?;
        }
        Ok(())
    }

    fn write_hidden(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let hidden = self.in_section(Section::Hidden);
        if hidden.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n# {}\nhide:", Section::Hidden.comment())?;
        write_entries(f, &hidden)
    }

    fn write_tools(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut heading = "\ntools:\n";
        for section in Section::UNDER_TOOLS {
            let tools = self.in_section(section);
            if tools.is_empty() {
                continue;
            }
            let comment = section.comment();
            writeln!(f, "{}  # {comment}", std::mem::replace(&mut heading, "\n"))?;
            write_entries(f, &tools)?;
        }
        Ok(())
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_head(f)?;
        self.write_hidden(f)?;
        self.write_tools(f)?;
        if !self.left_out.is_empty() {
            writeln!(f, "\n{LEFT_OUT}")?;
        }
        for tool in &self.left_out {
            f.write_str(&left_out_line(tool))?;
        }
        Ok(())
    }
}

/// The lines that a draft has for this tool, with the key that they stand under.
pub fn rule_for(tool: &DraftTool) -> String {
    if !is_literal(&tool.name) {
        return format!("{LEFT_OUT}\n{}", left_out_line(tool));
    }
    let key = match tool.section() {
        Section::Hidden => "hide",
        _ => "tools",
    };
    format!("{key}:\n{}", lines(tool, 0))
}

fn left_out_line(tool: &DraftTool) -> String {
    format!("#   {}\n", quoted(clipped(&tool.name, MAX_NAME_BYTES)))
}

fn write_entries(f: &mut Formatter<'_>, tools: &[&DraftTool]) -> fmt::Result {
    let lengths = tools.iter().map(|tool| entry(tool).len());
    let width = lengths.max().unwrap_or(0).min(MAX_ALIGNED);
    for tool in tools {
        f.write_str(&lines(tool, width))?;
    }
    Ok(())
}

/// The tool with its evidence beside it, after `width` columns, and its rule below.
fn lines(tool: &DraftTool, width: usize) -> String {
    let why = printable(tool.evidence.first().map_or("", String::as_str));
    let unlisted = if tool.listed {
        ""
    } else {
        "; called, but never listed"
    };
    let first = format!("  {:width$}  # {why}{unlisted}\n", entry(tool));
    match tool.section() {
        Section::Read | Section::Hidden => first,
        Section::Idle | Section::Write => format!("{first}    {}\n", limit(tool, 30)),
        Section::Execute => format!("{first}    {}\n", limit(tool, 10)),
        Section::AnyCode | Section::Financial | Section::Other => {
            format!("{first}    action: require_approval\n")
        }
    }
}

/// An item of `hide`, or a key of `tools`.
fn entry(tool: &DraftTool) -> String {
    let name = pattern(&tool.name);
    match tool.section() {
        Section::Hidden => format!("- {name}"),
        Section::Read => format!("{name}: {{}}"),
        _ => format!("{name}:"),
    }
}

fn limit(tool: &DraftTool, max: u32) -> String {
    let name = scalar(&tool.name);
    format!("limits: [{{counter: {name}, max: {max}, window: minute, scope: grant}}]")
}

/// Whether `name`, read as a glob, fits only itself, and a person can see all of it.
fn is_literal(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.contains(char::is_alphanumeric)
        && name.trim() == name
        && name
            .chars()
            .all(|it| it.is_alphanumeric() || (' '..='~').contains(&it))
        && !name.contains(GLOB_CHARACTERS)
}

/// A backslash tells `policy check` that an unusual name is meant.
fn pattern(name: &str) -> String {
    if looks_like_mistake(name) {
        quoted(&format!("\\{name}"))
    } else {
        scalar(name)
    }
}

/// Quoted only where some YAML reader would take it for something else.
fn scalar(name: &str) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(name));
    if plain { name.to_owned() } else { quoted(name) }
}

pub(crate) fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            ' '..='~' => out.push(character),
            _ if character.is_alphanumeric() => out.push(character),
            _ => out.push_str(&format!("\\U{:08x}", u32::from(character))),
        }
    }
    out + "\""
}

#[cfg(test)]
mod tests {
    use crate::identity::Caller;
    use crate::policy::{self, Source, ToolVerdict};
    use jiff::Timestamp;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn named(name: &str) -> DraftTool {
        DraftTool::new(name.into(), &crate::risk::classify_name(name), true)
    }

    #[test]
    fn a_tool_s_rule_is_what_its_draft_has_for_it() {
        for (name, start, end) in [
            ("get_zone", "tools:\n  get_zone: {}", "\"get\"\n"),
            (
                "restart_zone",
                "tools:\n",
                "max: 10, window: minute, scope: grant}]\n",
            ),
            (
                "wait_for",
                "tools:\n",
                "max: 30, window: minute, scope: grant}]\n",
            ),
            ("run_command", "tools:\n", "    action: require_approval\n"),
            ("delete_zone", "hide:\n  - delete_zone", "\"delete\"\n"),
            ("get_*", "# Left out", "#   \"get_*\"\n"),
        ] {
            let rule = rule_for(&named(name));
            assert!(rule.starts_with(start) && rule.ends_with(end), "{rule}");
            let draft = Draft::new([(None, vec![named(name)])].into(), false).to_string();
            for line in rule.lines() {
                assert!(draft.lines().any(|it| it == line), "{line}\n{draft}");
            }
        }
    }

    #[test]
    fn of_two_tools_with_one_name_the_one_that_runs_any_code_counts() {
        let free = DraftTool {
            runs_any_code: true,
            ..named("run_job")
        };
        let draft = Draft::new([(None, vec![named("run_job"), free])].into(), false).to_string();
        assert!(draft.contains("require_approval") && !draft.contains("limits"));
    }

    fn name() -> impl Strategy<Value = String> {
        prop_oneof![
            "[a-c_]{1,3}",
            "[ -~]{0,5}",
            "(?s).{0,4}",
            "true|null|~|1e3|<<|\\*|a: b|\n- x|prompts|mcp__a__b|a,b|a\\.\\+"
        ]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn whatever_a_server_calls_its_tools_each_gets_its_class_and_no_other_is_allowed(
            server in name(),
            classes in prop::collection::btree_map(name(), prop::sample::select(&Class::ALL[..]), 0..8),
        ) {
            let server = ServerName::new(&format!("exe:{server}"));
            let tools = classes.iter().map(|(name, &class)| DraftTool { name: name.clone(), class, confidence: Confidence::Low, runs_any_code: false, evidence: Vec::new(), listed: true });
            let text = Draft::new([(Some(server.clone()), tools.collect())].into(), false).to_string();
            let loaded = policy::load(&[Source { path: "draft.yaml".into(), bytes: text.clone().into_bytes() }]);
            prop_assert!(loaded.diagnostics.is_empty(), "{:?}\n{text}", loaded.diagnostics);
            prop_assert_eq!(loaded.policy.as_ref().unwrap().warnings(Timestamp::UNIX_EPOCH, true), []);

            let selection = loaded.policy.unwrap().select(&server, &Caller::default());
            let verdict = |name: &str| selection.standing(name, Class::Read, false, Timestamp::UNIX_EPOCH).verdict;
            prop_assert_eq!(verdict("never_listed"), ToolVerdict::Deny);
            for (name, class) in &classes {
                let expected = match class {
                    _ if !is_literal(name) => ToolVerdict::Deny,
                    Class::Read => ToolVerdict::Allow,
                    Class::Write | Class::Execute => ToolVerdict::Limited,
                    Class::Financial | Class::Other => ToolVerdict::Approval,
                    Class::Destructive => ToolVerdict::Hidden,
                };
                prop_assert_eq!(verdict(name), expected, "{:?}\n{}", name, text);
            }
        }
    }
}
