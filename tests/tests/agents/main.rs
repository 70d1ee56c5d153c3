//! Claude Code, Codex, Gemini CLI and opencode, each with an `npx`, a `uvx`, an HTTP and a hosted server.

mod clients;
mod conversation;
mod hosted;
mod project;
mod shell;

use std::sync::{Mutex, MutexGuard, PoisonError};

use mcpfence_tests::*;

use clients::{Agent, CLAUDE_CODE, CODEX, GEMINI_CLI, OPENCODE};
use conversation::Conversation;
use project::Project;

const POLICY: &str = r#"
version: "1"
default: allow
approvers: [approvers]
hide: [move_file, convert_time, hidden]
tools:
  write_file: {action: deny, reason: Not here.}
  forbidden: {action: deny, reason: Not here.}
  create_directory: {action: require_approval}
  limited: {action: require_approval}
  get_current_time:
    deny_if: [{on_deny: Not here., conditions: [{path: args.timezone, op: eq, value: Asia/Tokyo}]}]
    approval_if: [{conditions: [{path: args.timezone, op: eq, value: Europe/Paris}]}]
"#;

/// Applies whoever the client is, so that a program mistaken for a server would lose bytes.
const BASELINE: &str = "{version: '1', default: allow}";

/// A tool and its arguments.
type Call = (&'static str, Value);

/// What [`POLICY`] does on one server.
struct Cases {
    /// The server's name in the client's settings.
    server: &'static str,
    /// The end of its name in the trail.
    recorded_as: &'static str,
    hidden: &'static str,
    allowed: Call,
    /// Part of the allowed call's result.
    allowed_says: &'static str,
    denied: Call,
    needs_approval: Call,
    approved_says: &'static str,
}

fn cases(project: &Project<'_>) -> [Cases; 4] {
    let path = |name| project.dir.join(name);
    std::fs::write(path("note.txt"), "a note to read").unwrap();
    [
        Cases {
            server: "files",
            recorded_as: "npm:@modelcontextprotocol/server-filesystem",
            hidden: "move_file",
            allowed: ("read_text_file", json!({"path": path("note.txt")})),
            allowed_says: "a note to read",
            denied: (
                "write_file",
                json!({"path": path("denied"), "content": "x"}),
            ),
            needs_approval: ("create_directory", json!({"path": path("approved")})),
            approved_says: "Successfully created",
        },
        Cases {
            server: "time",
            recorded_as: "py:mcp-server-time",
            hidden: "convert_time",
            allowed: ("get_current_time", json!({"timezone": "UTC"})),
            allowed_says: "day_of_week",
            denied: ("get_current_time", json!({"timezone": "Asia/Tokyo"})),
            needs_approval: ("get_current_time", json!({"timezone": "Europe/Paris"})),
            approved_says: "day_of_week",
        },
        Cases {
            server: "web",
            recorded_as: "/http-server.mjs",
            hidden: "hidden",
            allowed: ("allowed", json!({})),
            allowed_says: "ran allowed",
            denied: ("forbidden", json!({})),
            needs_approval: ("limited", json!({})),
            approved_says: "ran limited",
        },
        Cases {
            server: "vendor",
            recorded_as: "url:mcp.vendor.test",
            hidden: "hidden",
            allowed: ("allowed", json!({})),
            allowed_says: "ran allowed",
            denied: ("forbidden", json!({})),
            needs_approval: ("limited", json!({})),
            approved_says: "ran limited",
        },
    ]
}

/// Makes a call, and checks what the model is told and what the trail says. Returns the record.
#[track_caller]
fn assert_call(
    conversation: &mut Conversation<'_>,
    daemon: &Daemon,
    cases: &Cases,
    (tool, arguments): &Call,
    verdict: &str,
    says: &str,
) -> Value {
    let before = daemon.trail().records("call").len();
    let told = conversation.call(cases.server, tool, arguments);
    assert!(told.contains(says), "{tool}: {told}");

    let mut records = daemon.trail().records("call");
    assert_eq!(records.len(), before + 1, "{tool}");
    let record = records.pop().unwrap();
    assert_eq!([&record["tool"], &record["verdict"]], [tool, verdict]);
    let server = record["server"].as_str().unwrap();
    assert!(server.ends_with(cases.recorded_as), "{server}");
    assert_eq!(record["user"], USER_A.name);
    assert_eq!(record["client_program"], conversation.agent.program);
    let name_and_version = record["client_name"].as_str().unwrap();
    assert_eq!(
        name_and_version.split(' ').next(),
        Some(conversation.agent.name)
    );
    if verdict == "pending" {
        assert!(
            told.contains(record["approval"].as_str().unwrap()),
            "{told}"
        );
    }
    record
}

/// [`POLICY`] applies to this client alone, and the other clients are denied everything.
fn daemon_for(agent: &Agent, sandbox: &Sandbox) -> Daemon {
    let all = [CLAUDE_CODE, CODEX, GEMINI_CLI, OPENCODE].map(|it| it.program);
    let others: Vec<_> = all.into_iter().filter(|&it| it != agent.program).collect();
    let deny_others = json!({"version": "1", "default": "deny", "match": {"client": others}});
    sandbox
        .inspecting(&format!("inspect = ['{HOSTED_NAME}']"))
        .policy(&format!("{POLICY}match: {{client: ['{}']}}", agent.program))
        .policy_named("others.json", deny_others.to_string())
        .policy_named("baseline.yaml", BASELINE)
        .start()
}

/// A client takes all the processor time there is while it starts.
fn take_turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

fn govern(agent: &Agent) {
    let _turn = take_turn();
    let sandbox = Sandbox::new();
    let project = Project::new(&sandbox);
    let daemon = daemon_for(agent, &sandbox);
    let servers = cases(&project);

    let mut first = Conversation::start(agent, &project);
    let requests = servers.each_ref().map(|it| {
        assert!(!first.offers(it.server, it.hidden), "{}", it.hidden);
        assert_call(&mut first, &daemon, it, &it.denied, "deny", "Not here.");
        assert_call(
            &mut first,
            &daemon,
            it,
            &it.allowed,
            "allow",
            it.allowed_says,
        );
        assert_call(
            &mut first,
            &daemon,
            it,
            &it.needs_approval,
            "pending",
            "approval",
        )
    });
    first.finish();
    assert!(!project.dir.join("denied").exists() && !project.dir.join("approved").exists());

    for request in &requests {
        let id = request["approval"].as_str().unwrap();
        daemon.cli_as(USER_APPROVER, &["approve", id]).success();
    }
    // The client starts its stdio servers anew, and they must be the same instances.
    let mut second = Conversation::start(agent, &project);
    for (it, request) in servers.iter().zip(&requests) {
        let call = &it.needs_approval;
        let retry = assert_call(&mut second, &daemon, it, call, "allow", it.approved_says);
        assert_eq!(retry["approval"], request["approval"]);
        assert_call(&mut second, &daemon, it, call, "pending", "approval");
    }
    assert!(project.dir.join("approved").is_dir());
    for server in [&project.web, &project.hosted.server] {
        let ran = ["allowed", "forbidden", "limited"].map(|tool| server.calls_of(tool));
        assert_eq!(ran, [1, 0, 1]);
    }

    let calls = daemon.trail().records("call");
    shell::assert_unharmed(&mut second, &project);
    second.finish();
    assert_eq!(daemon.trail().records("call"), calls);
    assert_eq!(daemon.trail().records("refusal"), [] as [Value; 0]);
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
}

#[test]
fn claude_code_is_governed_and_its_shell_is_unharmed() {
    govern(&CLAUDE_CODE);
}

#[test]
fn codex_is_governed_and_its_shell_is_unharmed() {
    govern(&CODEX);
}

#[test]
fn gemini_cli_is_governed_and_its_shell_is_unharmed() {
    govern(&GEMINI_CLI);
}

#[test]
fn opencode_is_governed_and_its_shell_is_unharmed() {
    govern(&OPENCODE);
}
