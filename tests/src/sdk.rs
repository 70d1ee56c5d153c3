//! The official clients, each behind a small driver in tests/peers that takes orders on stdin.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::actor::Actor;
use crate::lines::Lines;
use crate::message::{Reply, line};
use crate::sandbox::cache_dir;
use crate::server::Server;
use crate::wait::wait_for;

/// The 2.x clients try protocol 2026-07-28 first and fall back to `initialize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sdk {
    TypeScript1,
    TypeScript2,
    /// TypeScript 1.x run by Bun.
    Bun,
    Python1,
    Python2,
    /// Over stdio only.
    Rmcp,
    /// Over stdio only, with protocol 2026-07-28 and no fallback.
    RmcpDiscover,
}

impl Actor {
    /// Has an official client start `server` and connect to it.
    #[track_caller]
    pub fn sdk(&self, sdk: Sdk, server: &Server) -> SdkClient {
        let mut driver = self.driver(sdk);
        driver.arg("stdio").args(&server.argv);
        SdkClient::start(driver.current_dir(&server.cwd))
    }

    /// Connects over Streamable HTTP.
    #[track_caller]
    pub fn sdk_http(&self, sdk: Sdk, url: &str) -> SdkClient {
        SdkClient::start(self.driver(sdk).args(["http", url]))
    }

    /// Connects over the SSE transport of 2024-11-05.
    #[track_caller]
    pub fn sdk_sse(&self, sdk: Sdk, url: &str) -> SdkClient {
        SdkClient::start(self.driver(sdk).args(["sse", url]))
    }

    fn driver(&self, sdk: Sdk) -> Command {
        let python = |env: &str| cache_dir().join(env).join("bin/python");
        let (program, script, major) = match sdk {
            Sdk::TypeScript1 => ("node".into(), "node/client.mjs", "1"),
            Sdk::TypeScript2 => ("node".into(), "node/client.mjs", "2"),
            Sdk::Bun => ("bun".into(), "node/client.mjs", "1"),
            Sdk::Python1 => (python("python-1"), "python/client.py", "1"),
            Sdk::Python2 => (python("python-2"), "python/client.py", "2"),
            Sdk::Rmcp | Sdk::RmcpDiscover => {
                let mut peer = self.command("rmcp-peer");
                peer.arg(if sdk == Sdk::Rmcp {
                    "initialize"
                } else {
                    "discover"
                });
                return peer;
            }
        };
        let mut command = self.command(program);
        command.arg(self.dir.join("peers").join(script)).arg(major);
        command
    }
}

pub struct SdkClient {
    /// The protocol version that was agreed on.
    pub protocol: String,
    driver: Child,
    answers: Lines,
}

impl SdkClient {
    #[track_caller]
    fn start(driver: &mut Command) -> Self {
        driver.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut driver = driver.spawn().unwrap();
        let mut answers = Lines::new(driver.stdout.take().unwrap());
        let protocol = answers.json()["protocol"].as_str().unwrap().to_owned();
        Self {
            protocol,
            driver,
            answers,
        }
    }

    pub fn pid(&self) -> u32 {
        self.driver.id()
    }

    /// What the SDK returned as `result`, or what it threw as `error`.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        self.order(&json!({"tool": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn tools(&mut self) -> Vec<String> {
        self.order(&json!({"list": true})).tool_names()
    }

    /// Asks for the call to run as a task. For TypeScript 1.x.
    #[track_caller]
    pub fn call_as_task(&mut self, tool: &str) -> Reply {
        self.order(&json!({"tool": tool, "arguments": {}, "task": {"ttl": 60_000}}))
    }

    /// Subscribes to changes of the list of tools. For TypeScript 2.x.
    #[track_caller]
    pub fn listen(&mut self) {
        let filter = json!({"toolsListChanged": true});
        assert_eq!(
            self.order(&json!({"listen": filter})).0,
            json!({"result": filter})
        );
    }

    /// How often it was told that the list of tools has changed. For TypeScript.
    #[track_caller]
    pub fn list_changes(&mut self) -> u64 {
        self.order(&json!({"changes": true})).0["result"]
            .as_u64()
            .unwrap()
    }

    /// Closes as the SDK does. Returns the exit code of a stdio server, as a shell shows it.
    #[track_caller]
    pub fn close(mut self) -> Option<i64> {
        drop(self.driver.stdin.take());
        let exit = self.answers.json()["exit"].as_i64();
        let status = wait_for("the client to end", || self.driver.try_wait().unwrap());
        assert!(status.success(), "the client ended with {status}");
        exit
    }

    #[track_caller]
    fn order(&mut self, order: &Value) -> Reply {
        let orders = self.driver.stdin.as_mut().unwrap();
        orders.write_all(line(order).as_bytes()).unwrap();
        Reply(self.answers.json())
    }
}

impl Drop for SdkClient {
    fn drop(&mut self) {
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
