//! A stdio client of the echo server, and the things that can stand between them.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::echo;
use crate::lab::{Contender, Lab, Process};

/// The length of the text in a small result.
pub const SMALL: usize = 64;

pub struct Session {
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    calls: u64,
    server: Process,
}

impl Session {
    /// Starts the server, behind `who` if that is a wrapper. Nothing is sent yet.
    pub fn spawn(lab: &Lab, who: Contender) -> Result<Self> {
        let mut command = match who {
            Contender::Socat => {
                let mut socat = Command::new("socat");
                // With its default of 8 KiB it would be an easier mark.
                socat.args(["-b65536", "STDIO"]);
                socat.arg(format!(
                    "EXEC:{} stdio-server,pipes",
                    lab.ourselves.display()
                ));
                socat
            }
            Contender::Kvlar => {
                let mut kvlar = Command::new(&lab.setup.kvlar);
                kvlar
                    .args(["proxy", "--stdio", "--policy"])
                    .arg(lab.file("kvlar.yaml"));
                kvlar.arg("--").arg(&lab.ourselves).arg("stdio-server");
                // It logs each call there.
                kvlar.stderr(Stdio::null());
                kvlar
            }
            _ => lab.helper("stdio-server"),
        };
        Self::spawn_command(command.current_dir(lab.file("")))
    }

    pub fn spawn_command(command: &mut Command) -> Result<Self> {
        let mut server = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let replies = server.0.stdout.take().context("no output")?;
        Ok(Self {
            requests: server.0.stdin.take().context("no input")?,
            replies: BufReader::with_capacity(1 << 16, replies),
            calls: 0,
            server,
        })
    }

    /// An initialised session, shown to be governed if `who` governs.
    pub fn open(lab: &Lab, who: Contender) -> Result<Self> {
        let mut session = Self::spawn(lab, who)?;
        session.initialize()?;
        session.check(who)?;
        Ok(session)
    }

    /// That of the wrapper, if there is one.
    pub fn pid(&self) -> u32 {
        self.server.0.id()
    }

    /// Gives the reply whole.
    pub fn list_tools(&mut self) -> Result<String> {
        self.requests
            .write_all(format!("{}\n", echo::LIST).as_bytes())?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        Ok(reply)
    }

    /// Whether the call reached the server.
    pub fn call_on(&mut self, tool: &str, path: &str) -> Result<bool> {
        self.calls += 1;
        self.requests
            .write_all(echo::call_on(self.calls, tool, path, SMALL).as_bytes())?;
        Ok(self.read_reply()?.0)
    }

    pub fn wait_for_server(&mut self) -> Result<()> {
        ensure!(
            self.replies.skip_until(b'\n')? == 1,
            "the server did not start"
        );
        Ok(())
    }

    pub fn initialize(&mut self) -> Result<()> {
        self.requests
            .write_all(format!("{}\n", echo::INITIALIZE).as_bytes())?;
        self.read_reply().map(drop)
    }

    pub fn check(&mut self, who: Contender) -> Result<()> {
        self.send("delete_file", SMALL)?;
        who.check(self.read_reply()?.0)
    }

    pub fn send(&mut self, tool: &str, length: usize) -> Result<()> {
        self.calls += 1;
        Ok(self
            .requests
            .write_all(echo::call(self.calls, tool, length).as_bytes())?)
    }

    pub fn receive(&mut self, length: usize) -> Result<()> {
        let (is_result, bytes) = self.read_reply()?;
        ensure!(
            is_result && bytes > length,
            "an allowed call was not answered in full"
        );
        Ok(())
    }

    pub fn call(&mut self, length: usize) -> Result<()> {
        self.send("read_file", length)?;
        self.receive(length)
    }

    /// Skips a reply. Tells whether it was the server's result, and its length.
    fn read_reply(&mut self) -> Result<(bool, usize)> {
        loop {
            let is_result = echo::is_result(self.replies.fill_buf()?);
            match self.replies.skip_until(b'\n')? {
                0 => anyhow::bail!("the session closed"),
                1 => {}
                bytes => return Ok((is_result, bytes)),
            }
        }
    }
}
