//! What `sessions` and a record show of a server's confinement.

use serde::{Deserialize, Serialize};
use strum::Display;

/// `files` and `network` are what the kernel enforces now, whatever the state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfinementView {
    pub state: ConfinementState,
    /// Why it failed, or does not apply.
    pub reason: Option<String>,
    /// Each limits the server by itself. With none, files are not limited.
    pub files: Vec<FileLimit>,
    /// Absent if it may connect anywhere.
    pub network: Option<Vec<String>>,
    /// The policy allows more than `files` does, and only a new process can have that.
    pub needs_restart: bool,
    /// What this kernel's Landlock does not do.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConfinementState {
    /// All that the policy asks is in force.
    Confined,
    /// The rest follows before its next call.
    Pending,
    /// Its calls are denied.
    Failed,
    /// Only files in observe mode ask for anything.
    Observed,
    /// It runs on another host.
    NotApplicable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileLimit {
    /// The policy file.
    pub file: String,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Folders within which it may read names, since its command line names them.
    pub list: Vec<String>,
    /// What the file names and the server did not get, each with the cause.
    pub left_out: Vec<String>,
}

impl ConfinementView {
    /// A line for each thing to say. They are not safe to print.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![match &self.reason {
            Some(reason) => format!("{}: {reason}", self.state),
            None => self.state.to_string(),
        }];
        for limit in &self.files {
            lines.push(format!(
                "{}: read {}; write {}",
                limit.file,
                listed(&limit.read),
                listed(&limit.write)
            ));
            lines.extend(
                limit
                    .list
                    .iter()
                    .map(|it| format!("may list names in {it}")),
            );
            lines.extend(limit.left_out.iter().map(|it| format!("left out {it}")));
        }
        lines.extend(
            self.network
                .iter()
                .map(|it| format!("network {}", listed(it))),
        );
        if self.needs_restart {
            lines.push("a looser policy waits for the server's restart".to_owned());
        }
        lines.extend(self.gaps.iter().cloned());
        lines
    }
}

fn listed(items: &[String]) -> String {
    if items.is_empty() {
        "none".to_owned()
    } else {
        items.join(", ")
    }
}
