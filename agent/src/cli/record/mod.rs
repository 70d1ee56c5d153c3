//! `mcpfence record`.

mod page;
mod server_page;
mod tool_page;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::Policy;
use mcpfence_core::profile::{Profile, ServerFacts, ToolFacts};

use super::inventory::{self, Selector, has_in_order};
use super::output::{self, JsonArg, SourceArgs};
use super::policy::{example, load, suggest};
use super::tools::saved;
use crate::judge::ProfileQuery;

const TOKENIZER: &str = "o200k_base";
/// Past this, an error names no more of the names that fit.
const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Exits 1 if the server has a finding.")]
#[command(after_long_help = "\
The record describes the code that last ran under that name, for one user. Its JSON has:
  identity      purl, version, digest, level, and why it has that level
  auth          the names of its credentials; open, oauth or token; beyond_loopback
  capabilities  its tools by class, what it offers and asks, and what its tools reach
  confinement   what is in force for each of its running processes
  grade         the letter, with reasons and grade_with_policy beside it
  tokens        the size of its tools' definitions, by OpenAI's o200k_base tokenizer
  findings      poisoned or changed definitions, changed code, and reads that did more
  usage         calls by user and tool
  policy        the recommended policy
  tools         each tool's page

Other models count tokens somewhat differently. A request inside an input_required result is not \
counted as asking. For a server in a container, beyond_loopback is unknown until another host \
calls it. Past 20 starts of a server in a minute, its code is examined only if a rule needs that. \
Root's own servers and those in containers never have the level `system`.

Exits 1 if the server has a finding.")]
pub(crate) struct Args {
    /// The server: its name or any part of it. With --from, its whole name
    #[arg(required_unless_present = "from")]
    name: Option<String>,
    /// Show this tool's page: its name or any part of it
    tool: Option<String>,
    /// This user's copy of the server [default: the one with the worst grade]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Describe a saved tools/list result, or - for stdin; needs no daemon
    #[arg(long, value_name = "FILE", conflicts_with = "state_dir")]
    from: Option<PathBuf>,
    /// With --from or --state-dir: grade it under this policy
    #[arg(long, value_name = "POLICY")]
    policy: Option<PathBuf>,
    /// Print the page as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut profile = match &args.from {
        Some(file) => of_saved_list(file, &args)?,
        None => of_seen_server(&args)?,
    };
    count_tokens(&mut profile)?;
    let mut tool = None;
    if let Some(wanted) = &args.tool {
        let names = profile.tools.iter().map(|tool| tool.name.as_str());
        let name = only_fit(names.collect(), wanted, "tool")?;
        tool = profile.tools.iter().find(|tool| tool.name == name);
    }
    match tool {
        Some(tool) if args.json.json => output::print_json(tool)?,
        Some(tool) => tool_page::of(&profile, tool).print(args.markdown)?,
        None if args.json.json => output::print_json(&profile)?,
        None => server_page::of(&profile).print(args.markdown)?,
    }
    Ok(output::exit_code(!profile.findings.is_empty()))
}

fn of_seen_server(args: &Args) -> anyhow::Result<Profile> {
    ensure!(
        args.policy.is_none() || args.source.state_dir.is_some(),
        "--policy needs --from or --state-dir: the daemon grades under the policy in force"
    );
    let policy = args.policy.as_ref();
    let only = Selector {
        server: None,
        user: args.user.clone(),
    };
    let servers = inventory::servers(&args.source, policy, &only)?;
    ensure!(!servers.is_empty(), only.nothing("servers"));
    let names = servers.iter().map(|server| server.name.as_str());
    let wanted = args.name.as_deref().unwrap_or_default();
    let query = ProfileQuery {
        server: Some(only_fit(names.collect(), wanted, "server")?.to_owned()),
        user: only.user,
    };
    let mut profiles = inventory::profiles(&args.source, policy, &query)?.into_iter();
    let worst = profiles.next().context("the server has been forgotten")?;
    let others = Vec::from_iter(profiles.filter_map(|other| other.user)).join(", ");
    if !others.is_empty() {
        eprintln!("mcpfence: other users have copies of their own, which --user shows: {others}");
    }
    Ok(worst)
}

fn of_saved_list(file: &Path, args: &Args) -> anyhow::Result<Profile> {
    let tools = saved::read(file)?;
    let tools = tools.iter().map(|tool| ToolFacts {
        name: &tool.name,
        assessment: &tool.assessment,
        definition: Some(&tool.definition),
        is_changed: false,
        suspicions: &tool.findings,
        overreach: None,
    });
    let name = args.name.as_deref().map(ServerName::new);
    if let Some(name) = &name {
        suggest::check_server_name(name, "NAME")?;
    }
    let policy = match &args.policy {
        Some(path) => load::valid(path)?,
        None => Policy::default(),
    };
    let caller = example::account(args.user.as_deref());
    let selection = policy.select_for(name.as_slice(), &caller);
    let facts = ServerFacts {
        name,
        tools: tools.collect(),
        ..ServerFacts::default()
    };
    Ok(facts.profile(&selection, Timestamp::now()))
}

/// A whole name counts first, then a whole last part, and then any part in either case.
fn only_fit<'a>(names: Vec<&'a str>, wanted: &str, what: &str) -> anyhow::Result<&'a str> {
    let tests: [fn(&str, &str) -> bool; 3] = [
        |name, wanted| name == wanted,
        |name, wanted| name.rsplit(['/', ':']).next() == Some(wanted),
        |name, wanted| has_in_order(&name.to_lowercase(), &wanted.to_lowercase()),
    ];
    for fits in tests {
        let fitting = names.iter().copied().filter(|name| fits(name, wanted));
        match Vec::from_iter(fitting.take(MAX_NAMED))[..] {
            [] => {}
            [only] => return Ok(only),
            ref several => bail!("several {what}s fit `{wanted}`: {}", shown(several)),
        }
    }
    bail!("no {what} fits `{wanted}`; `mcpfence {what}s` lists the names")
}

/// An error is printed line by line, so a name must not bring a line break of its own.
fn shown(names: &[&str]) -> String {
    mcpfence_core::text::printable(&names.join(", ")).into_owned()
}

fn count_tokens(profile: &mut Profile) -> anyhow::Result<()> {
    let tokenizer = tiktoken_rs::o200k_base()?;
    for tool in &mut profile.tools {
        let definition = tool.definition.as_deref();
        tool.tokens = definition.map(|text| tokenizer.encode_ordinary(text).len() as u64);
    }
    profile.tokens = Some(profile.tools.iter().filter_map(|tool| tool.tokens).sum());
    profile.tokenizer = Some(TOKENIZER.to_owned());
    Ok(())
}
