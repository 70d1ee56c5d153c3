//! A hosted server at `https://mcp.vendor.test`, outside the scope.

use std::fs;
use std::process::{Child, Stdio};

use crate::actor::{Actor, run};
use crate::daemon::DaemonBuilder;
use crate::lines::Lines;
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::users::{ROOT, User};

pub const HOSTED_NAME: &str = "mcp.vendor.test";

/// Its processes end with the sandbox.
pub struct HostedSite {
    /// Logs each tool that it runs.
    pub server: Server,
    _processes: [Child; 2],
}

impl Sandbox {
    /// `major` is that of the TypeScript SDK behind it. `other.test` leads there too.
    pub fn hosted_site(&self, major: &str) -> HostedSite {
        self.resolve_locally(&[HOSTED_NAME, "other.test"]);
        self.certificate();
        let server = self.recording(&["node", "peers/node/http-server.mjs", major, "127.0.0.1"]);
        let (backend, ports) = self.start_outside(&server.argv);
        let front = ["node", "peers/node/hosted-front.mjs", &ports[0].to_string()];
        let (front, _) = self.start_outside(&front.map(str::to_owned));
        HostedSite {
            server,
            _processes: [backend, front],
        }
    }

    fn start_outside(&self, argv: &[String]) -> (Child, serde_json::Value) {
        let mut command = self.outside(ROOT).command(&argv[0]);
        command.args(&argv[1..]).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let said = Lines::new(process.stdout.take().unwrap()).json();
        (process, said)
    }

    /// A daemon that trusts the site, with these lines in `[hosted]`, and with its certificates made.
    pub fn inspecting(&self, settings: &str) -> DaemonBuilder {
        let dir = self.path("certificates");
        let config = format!(
            "[hosted]\ncertificate_dir = '{}'\n{settings}",
            dir.display()
        );
        let mut create = self.outside(ROOT).command("mcpfence");
        create.args(["trust", "create", "--config"]);
        let roots = run(create.arg(self.write("hosted.toml", &config)))
            .success()
            .stdout;
        let real = fs::read_to_string(self.path("cert.pem")).unwrap();
        self.write("both.pem", real + &roots);
        self.daemon()
            .config(&config)
            .env("SSL_CERT_FILE", self.path("cert.pem"))
    }

    /// One whose clients trust the site, and the daemon of [`Self::inspecting`].
    pub fn trusting(&self, user: User) -> Actor {
        self.user(user).with_roots(self.path("both.pem"))
    }
}
