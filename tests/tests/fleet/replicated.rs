//! A real Valkey primary with two replicas, and three Sentinels that watch it.

use std::process::Child;

use mcpfence_tests::*;

const SERVERS: [u16; 3] = [6379, 6380, 6381];
const SENTINELS: [u16; 3] = [26379, 26380, 26381];
const PASSWORD: &str = "hunter2";

pub struct Replicated {
    /// The primary first, and the Sentinels last.
    pub processes: Vec<Child>,
    address: &'static str,
    actor: Actor,
}

impl Replicated {
    pub fn start(sandbox: &Sandbox, address: &'static str) -> Self {
        let mut store = Self {
            processes: Vec::new(),
            address,
            actor: sandbox.outside(ROOT),
        };
        for port in SERVERS {
            let mut config = format!(
                "save ''\ndbfilename {port}.rdb\nrepl-diskless-sync-delay 0\n\
                 requirepass {PASSWORD}\nmasterauth {PASSWORD}\n"
            );
            if port != SERVERS[0] {
                config += &format!("replicaof {address} {}\n", SERVERS[0]);
            }
            store.spawn(sandbox, port, &config, &[]);
        }
        wait_until("the replicas", || {
            store
                .ask(SERVERS[0], "INFO replication")
                .matches("state=online")
                .count()
                == 2
        });
        let config = format!(
            "sentinel monitor limits {address} {} 2\nsentinel auth-pass limits {PASSWORD}\n\
             sentinel down-after-milliseconds limits 2000\nsentinel failover-timeout limits 5000\n",
            SERVERS[0]
        );
        for port in SENTINELS {
            store.spawn(sandbox, port, &config, &["--sentinel"]);
        }
        for port in SENTINELS {
            wait_until("the Sentinels to meet", || {
                store
                    .ask(port, "INFO sentinel")
                    .contains("slaves=2,sentinels=3")
            });
        }
        store
    }

    fn spawn(&mut self, sandbox: &Sandbox, port: u16, config: &str, args: &[&str]) {
        let config = format!(
            "port {port}\nbind {}\nprotected-mode no\n{config}",
            self.address
        );
        let mut command = self.actor.command("valkey-server");
        command
            .arg(sandbox.write(format!("{port}.conf"), config))
            .args(args);
        let log = sandbox.log(&format!("valkey-{port}"));
        self.processes.push(command.stdout(log).spawn().unwrap());
    }

    pub fn ask(&self, port: u16, words: &str) -> String {
        let mut command = self.actor.command("redis-cli");
        command.args(["-h", self.address, "-p", &port.to_string()]);
        if SERVERS.contains(&port) {
            command.env("REDISCLI_AUTH", PASSWORD);
        }
        run(command.args(words.split(' '))).stdout
    }

    /// The `[judge]` section of a host. Nothing listens where its first Sentinel is.
    pub fn settings(&self) -> String {
        let ports = [26378].into_iter().chain(SENTINELS);
        let urls = Vec::from_iter(ports.map(|port| format!("redis://{}:{port}", self.address)));
        format!(
            "[judge]\nfleet_store = 'redis://:{PASSWORD}@limits'\nfleet_sentinels = {urls:?}\n\
             fleet_timeout_ms = 3000\n"
        )
    }

    pub fn kill_primary(&mut self) {
        self.processes[0].kill().unwrap();
    }
}

impl Drop for Replicated {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// Calls `shared` until the limit itself says no, through any outage. `passed` is told of each pass.
pub fn use_up_the_limit(session: &mut Session, passed: impl Fn()) {
    loop {
        let reply = wait_for("the store to answer", || {
            let reply = session.call("shared", json!({}));
            if reply.text().contains("cannot be reached") {
                std::thread::sleep(std::time::Duration::from_millis(200));
                return None;
            }
            Some(reply)
        });
        if !reply.is_allowed() {
            return assert!(reply.text().contains("calls per hour"), "{reply:?}");
        }
        passed();
    }
}
