//! A user's project folder, and the four servers that their client is set up with.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use mcpfence_tests::*;

pub const HOSTED_URL: &str = "https://mcp.vendor.test/mcp";

pub struct Project<'a> {
    pub sandbox: &'a Sandbox,
    pub user: Actor,
    pub dir: PathBuf,
    /// The HTTP server, which logs each tool that it runs. The daemon is not told its port.
    pub web: Server,
    pub url: String,
    pub hosted: HostedSite,
    _process: Child,
}

impl<'a> Project<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let user = sandbox.trusting(USER_A);
        let web = sandbox.recording(&["node", "peers/node/http-server.mjs", "1", "127.0.0.1"]);
        let mut command = user.command(&web.argv[0]);
        command.args(&web.argv[1..]).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let ports = Lines::new(process.stdout.take().unwrap()).json();
        Self {
            sandbox,
            user,
            dir: sandbox.shared_dir("project"),
            web,
            url: format!("http://127.0.0.1:{}/mcp", ports[0]),
            hosted: sandbox.hosted_site("1"),
            _process: process,
        }
    }

    /// Each one's name in the client's settings, and its command line.
    pub fn stdio_servers(&self) -> [(&str, Vec<&str>); 2] {
        let package = "@modelcontextprotocol/server-filesystem";
        let dir = self.dir.to_str().unwrap();
        [
            ("files", vec!["npx", "--offline", "-y", package, dir]),
            (
                "time",
                vec![
                    "uvx",
                    "--offline",
                    "mcp-server-time",
                    "--local-timezone=UTC",
                ],
            ),
        ]
    }

    /// Writes a file in a folder of the user's home, in which the client can write too.
    pub fn write_at_home(&self, folder: &str, name: &str, text: &str) {
        self.user.sh(&format!("mkdir -p ~/{folder}")).success();
        fs::write(self.user.home().join(folder).join(name), text).unwrap();
    }
}
