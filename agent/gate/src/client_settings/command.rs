//! Foresees the name of a stdio server from its entry in a client's settings.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use mcpfence_core::identity::ServerName;
use mcpfence_core::naming::{self, Launch, Surroundings};
use mcpfence_link::homes::Home;
use serde_json::Value;

use super::document;

/// For a user who has no process to take a `PATH` from.
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// As much as the kernel reads of a script's first line.
const MAX_INTERPRETER_LINE: u64 = 256;

/// `None` if the entry has no command.
pub(super) fn name(entry: &Value, directory: &Path, home: &Home) -> Option<ServerName> {
    let mut directory = directory.to_owned();
    directory.extend(entry["cwd"].as_str());
    let command_line = command_line(entry);
    let launch = match naming::launch_by_runner(&command_line, directory.to_str()?) {
        Some(launch) => launch,
        None => direct_launch(command_line, &directory, home)?,
    };
    Some(naming::name(&launch, &LaunchDirectory(Path::new(&launch.directory))).name)
}

/// Without `env` and the variables that it sets.
fn command_line(entry: &Value) -> Vec<String> {
    let mut words = match entry["command"].as_str() {
        // Cursor takes a whole command line here.
        Some(command) if !Path::new(command).exists() => shlex::split(command).unwrap_or_default(),
        Some(command) => vec![command.to_owned()],
        None => strings(&entry["command"]),
    };
    words.extend(strings(&entry["args"]));
    let is_preamble = |word: &String| Path::new(word).ends_with("env") || word.contains('=');
    words.into_iter().skip_while(is_preamble).collect()
}

fn strings(list: &Value) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(Into::into).collect()
}

/// What the kernel would run: for a script, its interpreter.
fn direct_launch(mut command_line: Vec<String>, directory: &Path, home: &Home) -> Option<Launch> {
    let mut program = find_program(command_line.first()?, directory, home);
    if let Some(interpreter) = interpreter(&program) {
        command_line[0] = program.to_str()?.to_owned();
        program = find_program(&interpreter, directory, home);
        command_line.insert(0, interpreter);
    }
    let program = program.canonicalize().unwrap_or(program);
    Some(Launch {
        program: program.to_str()?.to_owned(),
        command_line,
        directory: directory.to_str()?.to_owned(),
    })
}

/// A command that is on no `PATH` stays as it is written.
fn find_program(command: &str, directory: &Path, home: &Home) -> PathBuf {
    if command.contains('/') {
        return directory.join(command);
    }
    let search_path = home.search_path.as_deref().unwrap_or(USUAL_PATH);
    let own = Path::new(&home.directory).join(".local/bin");
    let folders = std::env::split_paths(search_path).chain([own]);
    let mut candidates = folders.map(|folder| folder.join(command));
    let found = candidates.find(|path| path.is_file());
    found.unwrap_or_else(|| command.into())
}

fn interpreter(script: &Path) -> Option<String> {
    let start = document::open(script).ok()?.take(MAX_INTERPRETER_LINE);
    let line = BufReader::new(start).lines().next()?.ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let program = words.find(|word| !word.ends_with("/env") && !word.starts_with('-'))?;
    Some(program.to_owned())
}

struct LaunchDirectory<'a>(&'a Path);

impl Surroundings for LaunchDirectory<'_> {
    fn real_path(&self, path: &str) -> Option<String> {
        let real = self.0.join(path).canonicalize().ok()?;
        real.to_str().map(Into::into)
    }

    fn parent(&self) -> Option<Launch> {
        None
    }
}
