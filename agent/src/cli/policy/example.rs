//! Describes a call that was never made, and reads the result.

use std::ffi::CString;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use mcpfence_core::code::{CodeFacts, Level, parse_digest};
use mcpfence_core::identity::{Caller, ProcessId, ServerName};
use mcpfence_core::json::{Json, Kind};
use mcpfence_core::judge::CallKind;
use mcpfence_core::poison;
use mcpfence_core::policy::{Example, ExampleArgs, Explanation, Origins};
use mcpfence_core::record::Verdict;
use mcpfence_core::risk::Class;
use nix::unistd::{Group, User, getgrouplist, getuid};

use crate::judge;

#[derive(clap::Args)]
#[command(next_help_heading = "The call")]
#[group(id = "call", multiple = true)]
pub(crate) struct CallArgs {
    /// The tool's name; or the prompt's, or the resource's URI, or a server's method such as roots/list
    #[arg(
        value_name = "TOOL",
        help_heading = "Arguments",
        required_unless_present = "record"
    )]
    name: Option<String>,
    /// Its arguments, as a JSON object
    #[arg(value_name = "ARGUMENTS", help_heading = "Arguments")]
    arguments: Option<String>,
    /// TOOL names a prompt
    #[arg(long, conflicts_with = "resource")]
    prompt: bool,
    /// TOOL is the URI of a resource
    #[arg(long, conflicts_with = "arguments")]
    resource: bool,
    /// The server, as `mcpfence servers` names it [default: unknown, which fits every `match`]
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// The server's version [default: unknown, which fits every `match`]
    #[arg(long, value_name = "VERSION")]
    server_version: Option<String>,
    /// How well its code is known: claimed, consistent or system [default: claimed]
    #[arg(long, value_name = "LEVEL")]
    level: Option<Level>,
    /// The digest of its code
    #[arg(long, value_name = "SHA256")]
    digest: Option<String>,
    /// The client, as `mcpfence sessions` names it [default: unknown]
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// The caller [default: you]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The caller's groups [default: those of the account]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    group: Vec<String>,
    /// The caller's cgroup [default: unknown]
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// What ${project} stands for [default: the git repository that you are in]
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// The server's working directory [default: --project, or else yours]
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// A folder in the server's arguments, or a root of the client; may be repeated
    #[arg(long, value_name = "DIR")]
    folder: Vec<PathBuf>,
    /// The tool's class [default: guessed from its name]
    #[arg(long, value_name = "CLASS", value_parser = class)]
    risk: Option<Class>,
    /// A call that the agent made earlier; may be repeated
    #[arg(long, value_name = "SERVER/TOOL")]
    called: Vec<String>,
    /// A kind of secret that the agent has been shown; may be repeated
    #[arg(long, value_name = "KIND")]
    secret: Vec<String>,
    /// The tool's description, for `inspect.definitions`
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// What the server answers, for `inspect.results`
    #[arg(long, value_name = "TEXT")]
    result: Option<String>,
}

impl CallArgs {
    pub fn example(self) -> anyhow::Result<Example> {
        let name = self.name.unwrap_or_default();
        let kind = match (self.prompt, self.resource) {
            (true, _) => CallKind::Prompt,
            (_, true) => CallKind::Resource,
            _ => CallKind::of_server_request(&name).unwrap_or(CallKind::Tool),
        };
        let mut caller = account(self.user.as_deref());
        caller.cgroup = self.cgroup;
        caller.program = self.client.as_deref().map(ServerName::new);
        if !self.group.is_empty() {
            caller.groups = Some(self.group);
        }
        let server = self.server.as_deref().map(ServerName::new);
        let directory = self.directory.as_deref().or(self.project.as_deref());
        let directory = absolute(directory.unwrap_or(Path::new(".")))?;
        let folders = self.folder.iter().map(|folder| absolute(folder));
        let folders = folders.collect::<io::Result<_>>()?;
        let project = self.project.as_deref().map(absolute).transpose()?;
        Ok(Example {
            origins: Some(origins(server.as_ref(), &caller, directory, folders)),
            server,
            code: Some(code(self.server_version, self.level, self.digest.as_ref())?),
            caller,
            kind,
            args: arguments(kind, &name, self.arguments)?,
            name,
            class: self.risk,
            called: self.called,
            secrets: self.secret,
            poisoned: is_poisoned(self.description.as_ref()),
            result: self.result,
            project: project.or_else(judge::project_here),
            time: Timestamp::now(),
            ..Example::default()
        })
    }
}

pub(crate) fn code(
    version: Option<String>,
    level: Option<Level>,
    digest: Option<&String>,
) -> anyhow::Result<CodeFacts> {
    ensure!(
        level != Some(Level::Approved),
        "code is approved by its digest, so give that in place of the level"
    );
    let advice = "a digest is sha256: and 64 hex digits";
    let digest = digest.map(|text| parse_digest(text).context(advice));
    Ok(CodeFacts {
        version,
        digest: digest.transpose()?,
        level: level.unwrap_or_default(),
    })
}

pub(crate) fn is_poisoned(description: Option<&String>) -> bool {
    description.is_some_and(|text| !poison::check_text(text).is_empty())
}

fn absolute(path: &Path) -> io::Result<String> {
    Ok(std::path::absolute(path)?.display().to_string())
}

/// Those of a server that has the caller's home, and no variable but those in capitals.
pub(crate) fn origins(
    server: Option<&ServerName>,
    caller: &Caller,
    directory: String,
    folders: Vec<String>,
) -> Origins {
    Origins {
        directory,
        home: caller.home.clone(),
        folders,
        confined: server.is_some_and(Origins::confine),
        holds_tilde: false,
        variables: Some(Vec::new()),
    }
}

/// Stands for the one client that makes the calls of an example.
pub(crate) const CLIENT: ProcessId = ProcessId { pid: 1, start: 0 };

pub(crate) fn arguments(
    kind: CallKind,
    name: &str,
    json: Option<String>,
) -> anyhow::Result<ExampleArgs> {
    if kind == CallKind::Resource {
        ensure!(json.is_none(), "a resource has no arguments but its URI");
        return Ok(ExampleArgs::Whole(
            serde_json::json!({"uri": name}).to_string(),
        ));
    }
    let json = json.unwrap_or_else(|| "{}".to_owned());
    let advice = r#"the arguments must be a JSON object, such as {"path": "/etc/passwd"}"#;
    let parsed = Json::parse(json.as_bytes()).context(advice)?;
    ensure!(parsed.kind() == Kind::Object, advice);
    Ok(ExampleArgs::Whole(json))
}

pub(crate) fn class(name: &str) -> anyhow::Result<Class> {
    let known = Class::ALL.map(Class::as_str).join(", ");
    name.parse().map_err(|_| anyhow!("the classes are {known}"))
}

/// What this host knows of a user; by default, of the person at the keyboard.
pub(crate) fn account(name: Option<&str>) -> Caller {
    let sudoer = std::env::var("SUDO_USER")
        .ok()
        .filter(|_| getuid().is_root());
    let name = name.map(str::to_owned).or(sudoer);
    let found = match &name {
        Some(name) => User::from_name(name),
        None => User::from_uid(getuid()),
    };
    let caller = Caller {
        process: Some(CLIENT),
        ..Caller::default()
    };
    let Ok(Some(user)) = found else {
        let user = name.or_else(|| Some(getuid().to_string()));
        return Caller { user, ..caller };
    };
    Caller {
        uid: Some(user.uid.as_raw()),
        groups: groups_of(&user),
        home: user.dir.to_str().map(str::to_owned),
        user: Some(user.name),
        ..caller
    }
}

fn groups_of(user: &User) -> Option<Vec<String>> {
    let ids = getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()?;
    let names = ids.into_iter().map(|id| match Group::from_gid(id) {
        Ok(Some(group)) => group.name,
        _ => id.to_string(),
    });
    Some(names.collect())
}

/// The verdict and its rule as if files in observe mode were enforced: that is what they are tried for.
pub(crate) fn as_enforced(explanation: &Explanation) -> (Verdict, Option<&str>) {
    match explanation.would {
        Some(would) if would > explanation.verdict => {
            let mut files = explanation.files.iter();
            let file = files.find(|file| file.applies && file.verdict == would);
            (would, file.and_then(|file| file.rule.as_deref()))
        }
        _ => (explanation.verdict, explanation.rule.as_deref()),
    }
}
