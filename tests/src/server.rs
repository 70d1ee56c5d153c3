//! The servers that tests start.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::fixture::Options;
use crate::isolation::bind;
use crate::sandbox::{Sandbox, cache_dir, unique};
use crate::users::ROOT;

/// A server's command line. Every session started from one fixture shares its log and its tools.
#[derive(Clone, Debug)]
pub struct Server {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// Where a fixture keeps `received` and `tools`.
    files: PathBuf,
}

impl Sandbox {
    /// Any program, found on the PATH of [`crate::Actor::command`].
    pub fn server(&self, argv: &[&str]) -> Server {
        Server {
            argv: argv.iter().map(|&word| word.to_owned()).collect(),
            cwd: self.dir.clone(),
            files: self.path(unique("server-")),
        }
    }

    /// The fixture server, listing the tools `allowed`, `forbidden` and `hidden`.
    pub fn fixture(&self) -> Server {
        self.fixture_with(Options::default())
    }

    pub fn fixture_with(&self, options: Options) -> Server {
        let program = self.path("bin/mcp-fixture");
        let options = serde_json::to_string(&options).unwrap();
        let server = self.recording(&[program.to_str().unwrap(), "serve", &options]);
        let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
        server.set_tools(&["allowed", "forbidden", "hidden"].map(tool));
        server
    }

    /// A fixture that mcpfence knows as `exe:<sandbox>/servers/NAME`.
    pub fn named_fixture(&self, name: &str) -> Server {
        let (mut server, program) = (self.fixture(), self.path("servers").join(name));
        bind(Path::new(&server.argv[0]), &program);
        server.argv[0] = program.display().to_string();
        server
    }

    /// A program that takes a folder as its last argument and logs its input to `received` there.
    pub fn recording(&self, argv: &[&str]) -> Server {
        let mut server = self.server(argv);
        let log = self.write(server.files.join("received"), "");
        fs::set_permissions(log, Permissions::from_mode(0o666)).unwrap();
        server.argv.push(server.files.display().to_string());
        server
    }

    /// An installed npm program, such as `mcp-server-everything`, run by Node.
    pub fn node_server(&self, program: &str, args: &[&str]) -> Server {
        let script = self.path("node_modules/.bin").join(program);
        self.server(&[&["node", script.to_str().unwrap()], args].concat())
    }

    /// Has the format's own library check `text`, and returns what that prints.
    #[track_caller]
    pub fn check_format(&self, format: &str, text: &str) -> String {
        let file = self.write(unique("checked-"), text);
        let python = cache_dir().join("python-formats/bin/python");
        let script = format!(
            "{} peers/python/check_format.py {format} <{}",
            python.display(),
            file.display()
        );
        self.outside(ROOT).sh(&script).success().stdout
    }

    /// A program of the Python 2.x environment: `python`, or `mcp-server-time`, `-git` or `-fetch`.
    pub fn python_server(&self, program: &str, args: &[&str]) -> Server {
        let script = cache_dir().join("python-2/bin").join(program);
        self.server(&[&[script.to_str().unwrap()], args].concat())
    }
}

impl Server {
    /// The same server, started through `wrapper`.
    pub fn wrapped(&self, wrapper: &[&str]) -> Self {
        let mut wrapped = self.clone();
        let words = wrapper.iter().map(|&word| word.to_owned());
        wrapped.argv.splice(..0, words);
        wrapped
    }

    pub fn in_dir(mut self, cwd: impl Into<PathBuf>) -> Self {
        self.cwd = cwd.into();
        self
    }

    /// The command line, quoted for a shell.
    pub fn shell_words(&self) -> String {
        let quote = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
        self.argv.iter().map(quote).collect::<Vec<_>>().join(" ")
    }

    /// What a fixture lists from now on, in running sessions too.
    pub fn set_tools(&self, tools: &[Value]) {
        self.set_pages(&[tools]);
    }

    pub fn set_pages(&self, pages: &[&[Value]]) {
        fs::write(self.files.join("tools"), json!(pages).to_string()).unwrap();
    }

    /// Every byte that a fixture has read. It logs them before it acts on them.
    pub fn received(&self) -> Vec<u8> {
        fs::read(self.files.join("received")).unwrap()
    }

    pub fn received_text(&self) -> String {
        String::from_utf8_lossy(&self.received()).into_owned()
    }

    /// How often the fixture has read this tool's name as a JSON string.
    pub fn calls_of(&self, tool: &str) -> usize {
        let name = json!(tool).to_string();
        self.received_text().matches(&name).count()
    }
}
