//! Names installed Python code by its module, and any other by its path.

use super::words::{file_name, first_operand, is_listed, value_of};
use super::{FoundName, Launch, Surroundings};

/// Programs that load a server from a file or a module on their command line.
const RUNNERS: &str = "py:mcp py:fastmcp py:fastapi py:uvicorn py:gunicorn py:hypercorn py:granian py:daphne py:flask";
/// Names that unrelated authors choose.
const COMMON_NAMES: &str = "server main app run serve cli src api index";

pub(super) fn program(launch: &Launch, host: &dyn Surroundings) -> Option<FoundName> {
    let found = interpreted(launch, host)?;
    if let Some(word) = found.word
        && is_listed(&found.name, RUNNERS)
        && let Some(loaded) = loaded_by_runner(&launch.args()[word + 1..], launch, host)
    {
        return Some(loaded.at(word));
    }
    Some(found)
}

fn interpreted(launch: &Launch, host: &dyn Surroundings) -> Option<FoundName> {
    let mut words = launch.args().iter().enumerate();
    loop {
        let (index, word) = words.next()?;
        let Some(letters) = word.strip_prefix('-') else {
            return Some(script(word, launch, host).at(index));
        };
        if letters == "-check-hash-based-pycs" {
            words.next();
        }
        // Letters can be joined, as in `-um`. One that takes a value is the last.
        let Some(last) = letters.find(['c', 'm', 'W', 'X']) else {
            continue;
        };
        if letters.starts_with('-') {
            continue;
        }
        let (index, value) = match &letters[last + 1..] {
            "" => words.next().map(|(index, next)| (index, next.as_str()))?,
            attached => (index, attached),
        };
        match &letters[last..=last] {
            "c" => return Some(FoundName::inline(launch, value)),
            "m" => return Some(module(value, ".", launch, host).at(index)),
            _ => {}
        }
    }
}

fn script(word: &str, launch: &Launch, host: &dyn Surroundings) -> FoundName {
    let command = file_name(word);
    let is_installed_command = word.ends_with(&format!("/bin/{command}"))
        && !command.ends_with(".py")
        && !is_listed(command, COMMON_NAMES);
    let path = host.real_path(word).unwrap_or_else(|| {
        let absolute = std::path::Path::new(&launch.directory).join(word);
        absolute.display().to_string()
    });
    let name = if is_installed_command {
        installed(command)
    } else if let Some((_, inside)) = path.rsplit_once("-packages/") {
        installed(&inside.trim_end_matches(".py").replace('/', "."))
    } else {
        format!("py:{path}")
    };
    FoundName {
        script: Some(path),
        ..FoundName::named(name)
    }
}

/// Python looks in `folder` before it looks at what is installed.
fn module(name: &str, folder: &str, launch: &Launch, host: &dyn Surroundings) -> FoundName {
    let stem = format!("{folder}/{}", name.replace('.', "/"));
    for ending in [".py", "/__main__.py", "/__init__.py"] {
        if let Some(path) = host.real_path(&format!("{stem}{ending}")) {
            return script(&path, launch, host);
        }
    }
    let package = name.split('.').next().unwrap_or(name);
    let mut found = FoundName::named(installed(name));
    if is_listed(package, COMMON_NAMES) {
        found.code = Some(launch.directory.clone());
    }
    found
}

/// A package's command is spelt with hyphens where its module has underscores.
fn installed(name: &str) -> String {
    format!(
        "py:{}",
        name.trim_end_matches(".__main__").replace('_', "-")
    )
}

/// As in `mcp run FILE:object`, `uvicorn module:app` and `flask --app module run`.
fn loaded_by_runner(
    args: &[String],
    launch: &Launch,
    host: &dyn Surroundings,
) -> Option<FoundName> {
    let folders = ["--app-dir", "--chdir", "--working-dir"];
    let folder = folders.iter().find_map(|option| value_of(args, option));
    let target = value_of(args, "--app").or_else(|| {
        let mut words = args.iter().map(String::as_str);
        words.find(|word| is_file_or_application(word))
    });
    let Some(target) = target else {
        // With no target, these look for a file in their directory.
        first_operand(args, |_| false).filter(|&at| is_listed(&args[at], "run dev"))?;
        return Some(FoundName::named(format!("py:{}", launch.directory)));
    };
    let target = target.split(':').next()?;
    Some(if target.ends_with(".py") || target.ends_with(".json") {
        script(target, launch, host)
    } else {
        module(target, folder.unwrap_or("."), launch, host)
    })
}

/// Tells `pkg.main:app` from an option's value such as `localhost:8000` or `unix:/run/x`.
fn is_file_or_application(word: &str) -> bool {
    let (target, object) = word.split_once(':').unwrap_or((word, ""));
    let is_file = target.ends_with(".py") || target.ends_with("fastmcp.json");
    let is_name = object.starts_with(|first: char| first.is_alphabetic() || first == '_');
    !word.starts_with('-') && (is_file || is_name)
}
