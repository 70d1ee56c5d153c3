//! How each client is pointed at the model and at the servers.

use std::fs;
use std::process::Command;

use mcpfence_tests::*;

use crate::project::{HOSTED_URL, Project};

/// The model takes any key.
const KEY: &str = "made-up";

/// The clients would go on without a server that a busy machine is slow to start.
const PATIENCE_MS: u64 = DEADLINE.as_millis() as u64;

pub struct Agent {
    /// What mcpfence calls it.
    pub program: &'static str,
    /// What it calls itself.
    pub name: &'static str,
    /// The API that model.py speaks for it.
    pub api: &'static str,
    /// What its model calls a server's tool.
    pub tool_name: fn(server: &str, tool: &str) -> String,
    pub shell_tool: &'static str,
    pub shell_arguments: fn(script: &str) -> Value,
    /// Writes its settings, and returns the command for one unattended conversation.
    pub prepare: fn(&Project<'_>, model_url: &str) -> Command,
}

pub const CLAUDE_CODE: Agent = Agent {
    program: "npm:@anthropic-ai/claude-code",
    name: "claude-code",
    api: "messages",
    tool_name: |server, tool| format!("mcp__{server}__{tool}"),
    shell_tool: "Bash",
    shell_arguments: described_command,
    prepare: claude_code,
};

pub const CODEX: Agent = Agent {
    program: "npm:@openai/codex",
    name: "codex-mcp-client",
    api: "responses",
    tool_name: |server, tool| format!("mcp__{server}.{tool}"),
    shell_tool: "exec_command",
    // Past this time it would give the model only the output so far.
    shell_arguments: |script| json!({"cmd": script, "yield_time_ms": PATIENCE_MS}),
    prepare: codex,
};

pub const GEMINI_CLI: Agent = Agent {
    program: "npm:@google/gemini-cli",
    name: "gemini-cli-mcp-client",
    api: "gemini",
    tool_name: |server, tool| format!("mcp_{server}_{tool}"),
    shell_tool: "run_shell_command",
    shell_arguments: described_command,
    prepare: gemini_cli,
};

pub const OPENCODE: Agent = Agent {
    program: "npm:opencode-ai",
    name: "opencode",
    api: "chat",
    tool_name: |server, tool| format!("{server}_{tool}"),
    shell_tool: "bash",
    shell_arguments: described_command,
    prepare: opencode,
};

fn described_command(script: &str) -> Value {
    json!({"command": script, "description": "A step of the test"})
}

fn command(project: &Project<'_>, program: &str, args: &str) -> Command {
    let program = cache_dir().join("agents/node_modules/.bin").join(program);
    let mut command = project.user.command(program);
    command.args(args.split(' ')).current_dir(&project.dir);
    // Otherwise they leave files in the machine's /tmp.
    command.env("TMPDIR", project.sandbox.shared_dir("tmp"));
    command.env("XDG_RUNTIME_DIR", project.user.home());
    command
}

fn claude_code(project: &Project<'_>, model_url: &str) -> Command {
    let mut servers = json!({"web": {"type": "http", "url": project.url}});
    servers["vendor"] = json!({"type": "http", "url": HOSTED_URL});
    for (name, argv) in project.stdio_servers() {
        servers[name] = json!({"command": argv[0], "args": argv[1..]});
    }
    let settings = json!({"mcpServers": servers});
    fs::write(project.dir.join(".mcp.json"), settings.to_string()).unwrap();

    let args = "-p go --mcp-config .mcp.json --permission-mode default \
                --allowedTools Bash,mcp__files,mcp__time,mcp__web,mcp__vendor";
    let mut command = command(project, "claude", args);
    command
        .env("ANTHROPIC_BASE_URL", model_url)
        .env("ANTHROPIC_API_KEY", KEY)
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .env("CLAUDE_CODE_TMPDIR", project.sandbox.path("tmp"))
        .env("ENABLE_TOOL_SEARCH", "false")
        .env("MCP_TIMEOUT", PATIENCE_MS.to_string())
        .env("MCP_CONNECT_TIMEOUT_MS", PATIENCE_MS.to_string())
        .env("MCP_CONNECTION_NONBLOCKING", "false");
    command
}

fn codex(project: &Project<'_>, model_url: &str) -> Command {
    let mut settings = format!(
        "model = 'scripted'\nmodel_provider = 'test'\n\
         [model_providers.test]\nname = 'test'\nbase_url = '{model_url}'\n\
         env_key = 'MODEL_KEY'\nwire_api = 'responses'\n"
    );
    let common = format!(
        "required = true\nstartup_timeout_sec = {}\ndefault_tools_approval_mode = 'approve'",
        DEADLINE.as_secs()
    );
    settings += &format!("[mcp_servers.web]\nurl = '{}'\n{common}\n", project.url);
    settings += &format!("[mcp_servers.vendor]\nurl = '{HOSTED_URL}'\n{common}\n");
    for (name, argv) in project.stdio_servers() {
        settings += &format!(
            "[mcp_servers.{name}]\ncommand = '{}'\nargs = {}\n\
             env_vars = ['UV_TOOL_DIR']\n{common}\n",
            argv[0],
            json!(argv[1..])
        );
    }
    project.write_at_home(".codex", "config.toml", &settings);

    let args = "exec --skip-git-repo-check --sandbox workspace-write go";
    let mut command = command(project, "codex", args);
    command.env("MODEL_KEY", KEY);
    command
}

fn gemini_cli(project: &Project<'_>, model_url: &str) -> Command {
    let mut servers = json!({"web": {"httpUrl": project.url}});
    servers["vendor"] = json!({"httpUrl": HOSTED_URL});
    for (name, argv) in project.stdio_servers() {
        servers[name] = json!({"command": argv[0], "args": argv[1..]});
    }
    let settings = json!({
        "mcpServers": servers,
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
    });
    project.write_at_home(".gemini", "settings.json", &settings.to_string());
    let trusted = json!({project.dir.to_str().unwrap(): "TRUST_FOLDER"});
    project.write_at_home(".gemini", "trustedFolders.json", &trusted.to_string());

    let mut command = command(project, "gemini", "--yolo -m gemini-2.5-flash -p go");
    command
        .env("GOOGLE_GEMINI_BASE_URL", model_url)
        .env("GEMINI_API_KEY", KEY);
    command
}

fn opencode(project: &Project<'_>, model_url: &str) -> Command {
    let mut servers =
        json!({"web": {"type": "remote", "url": project.url, "timeout": PATIENCE_MS}});
    servers["vendor"] = json!({"type": "remote", "url": HOSTED_URL, "timeout": PATIENCE_MS});
    for (name, argv) in project.stdio_servers() {
        servers[name] = json!({"type": "local", "command": argv, "timeout": PATIENCE_MS});
    }
    let settings = json!({
        "model": "test/scripted",
        "provider": {"test": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model_url, "apiKey": KEY},
            "models": {"scripted": {}},
        }},
        "permission": "allow",
        "mcp": servers,
    });
    fs::write(project.dir.join("opencode.json"), settings.to_string()).unwrap();

    let mut command = command(project, "opencode", "run go");
    command
        .env("OPENCODE_DISABLE_MODELS_FETCH", "1")
        .env("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1");
    command
}
