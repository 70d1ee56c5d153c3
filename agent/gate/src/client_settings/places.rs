//! Where each client keeps its MCP servers.

use serde::{Deserialize, Serialize};

use AgentClient::{ClaudeCode, Codex, Cursor, GeminiCli, Opencode, VsCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub(crate) enum AgentClient {
    #[strum(to_string = "Claude Code")]
    ClaudeCode,
    Codex,
    #[strum(to_string = "Gemini CLI")]
    GeminiCli,
    #[strum(to_string = "opencode")]
    Opencode,
    Cursor,
    #[strum(to_string = "VS Code")]
    VsCode,
}

pub(super) struct SettingsPlace {
    pub client: AgentClient,
    pub file: &'static str,
    /// A JSON pointer to the object that has a key for each server.
    pub servers: &'static str,
}

const fn place(client: AgentClient, file: &'static str, servers: &'static str) -> SettingsPlace {
    SettingsPlace {
        client,
        file,
        servers,
    }
}

pub(super) const IN_HOME: [SettingsPlace; 11] = [
    place(ClaudeCode, ".claude.json", "/mcpServers"),
    place(Codex, ".codex/config.toml", "/mcp_servers"),
    place(GeminiCli, ".gemini/settings.json", "/mcpServers"),
    place(Opencode, ".config/opencode/config.json", "/mcp"),
    place(Opencode, ".config/opencode/opencode.json", "/mcp"),
    place(Opencode, ".config/opencode/opencode.jsonc", "/mcp"),
    place(Cursor, ".cursor/mcp.json", "/mcpServers"),
    place(VsCode, ".config/Code/User/mcp.json", "/servers"),
    place(VsCode, ".config/Code/User/settings.json", "/mcp/servers"),
    place(VsCode, ".config/Code - Insiders/User/mcp.json", "/servers"),
    place(VsCode, ".vscode-server/data/User/mcp.json", "/servers"),
];

pub(super) const IN_PROJECT: [SettingsPlace; 7] = [
    place(ClaudeCode, ".mcp.json", "/mcpServers"),
    place(Codex, ".codex/config.toml", "/mcp_servers"),
    place(GeminiCli, ".gemini/settings.json", "/mcpServers"),
    place(Opencode, "opencode.json", "/mcp"),
    place(Opencode, "opencode.jsonc", "/mcp"),
    place(Cursor, ".cursor/mcp.json", "/mcpServers"),
    place(VsCode, ".vscode/mcp.json", "/servers"),
];
