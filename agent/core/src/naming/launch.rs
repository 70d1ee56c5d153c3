//! What goes into naming a process, and what comes out.

use crate::identity::ServerName;

/// A process as it was at its `exec`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// The real path of what runs.
    pub program: String,
    pub command_line: Vec<String>,
    pub directory: String,
}

impl Launch {
    pub(super) fn args(&self) -> &[String] {
        self.command_line.get(1..).unwrap_or_default()
    }
}

/// What naming asks of the host.
pub trait Surroundings {
    /// Where a path leads for the process, from the directory that it started in.
    fn real_path(&self, path: &str) -> Option<String>;
    fn parent(&self) -> Option<Launch>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub name: ServerName,
    /// What tells the code from other code of that name, such as the text after `python -c`.
    /// It may hold secrets.
    pub code: Option<String>,
    /// The real path of the script, if an interpreter runs one.
    pub script: Option<String>,
    /// The command line without the program and the script, whose paths change between runs.
    pub arguments: Vec<String>,
}
