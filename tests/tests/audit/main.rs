//! The audit trail, the control socket and the metrics, through a real daemon.

mod commands;
mod durability;
mod export;
mod metrics;
mod secrets;
mod socket;

use mcpfence_tests::*;

const POLICY: &str = "
version: 1
default: allow
tools:
  forbidden: {action: deny, reason: Not here}
";

/// Sends calls to these tools some at a time, which is quicker than one by one.
fn call_all(session: &mut Session, tools: impl IntoIterator<Item = String>, arguments: &Value) {
    let calls: Vec<_> = tools
        .into_iter()
        .map(|tool| line(&call(1, &tool, arguments.clone())))
        .collect();
    for batch in calls.chunks(50) {
        session.write(batch.concat());
        batch.iter().for_each(|_| drop(session.receive()));
    }
}

fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| format!("tool-{index}"))
}

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

/// Runs `mcpfence audit ARGS` on the state directory, without asking the daemon.
fn offline(daemon: &Daemon, args: &[&str]) -> Finished {
    let dir = daemon.setup.state_dir.to_str().unwrap();
    daemon.cli(&[&["audit"], args, &["--state-dir", dir]].concat())
}
