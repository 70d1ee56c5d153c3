//! One run of a client, in which the test plays the model.

use std::io::Write;
use std::process::{Child, Stdio};

use mcpfence_tests::*;

use crate::clients::Agent;
use crate::project::Project;

/// The same in each run, since some clients pass the model's URL on to their servers.
const MODEL_PORT: &str = "8000";

pub struct Conversation<'a> {
    pub agent: &'a Agent,
    client: Child,
    model: Child,
    turns: Lines,
    /// The tools that the client offered in its latest request.
    offered: Vec<String>,
}

impl<'a> Conversation<'a> {
    /// Returns once the client has asked the model for its first move.
    pub fn start(agent: &'a Agent, project: &Project<'_>) -> Self {
        // In the scope, like a local model: its traffic must pass untouched too.
        let mut python = project.user.command("python3");
        python.args(["peers/agents/model.py", agent.api, MODEL_PORT]);
        python.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut model = python.spawn().unwrap();
        let mut turns = Lines::new(model.stdout.take().unwrap());
        let model_url = format!("http://127.0.0.1:{}", turns.json());

        let mut command = (agent.prepare)(project, &model_url);
        command.stdout(project.sandbox.log("client"));
        let mut conversation = Self {
            agent,
            client: command.spawn().unwrap(),
            model,
            turns,
            offered: Vec::new(),
        };
        conversation.next_turn();
        conversation
    }

    pub fn offers(&self, server: &str, tool: &str) -> bool {
        self.offered.contains(&(self.agent.tool_name)(server, tool))
    }

    /// Calls a server's tool, and returns what the model is told.
    #[track_caller]
    pub fn call(&mut self, server: &str, tool: &str, arguments: &Value) -> String {
        self.use_tool(&(self.agent.tool_name)(server, tool), arguments)
    }

    /// Runs a script with the client's own shell tool.
    #[track_caller]
    pub fn shell(&mut self, script: &str) -> String {
        self.use_tool(self.agent.shell_tool, &(self.agent.shell_arguments)(script))
    }

    /// Ends the conversation, after which the client must exit cleanly.
    #[track_caller]
    pub fn finish(mut self) {
        self.make_move(&json!({}));
        let status = wait_for("the client to end", || self.client.try_wait().unwrap());
        assert!(status.success(), "the client ended with {status}");
        self.model.kill().unwrap();
        self.model.wait().unwrap();
    }

    #[track_caller]
    fn use_tool(&mut self, name: &str, arguments: &Value) -> String {
        assert!(
            self.offered.iter().any(|offered| offered == name),
            "{name} is not among {:?}",
            self.offered
        );
        self.make_move(&json!({"tool": name, "arguments": arguments}));
        self.next_turn()
    }

    fn make_move(&mut self, order: &Value) {
        writeln!(self.model.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    #[track_caller]
    fn next_turn(&mut self) -> String {
        let mut turn = self.turns.json();
        self.offered = serde_json::from_value(turn["tools"].take()).unwrap();
        turn["result"].as_str().unwrap().to_owned()
    }
}
