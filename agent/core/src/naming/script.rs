//! Finds the script on the command line of Node, Bun, Deno, a shell and the like.

use super::words::{file_name, is_listed};
use super::{FoundName, Launch, Surroundings};

/// How an interpreter reads its command line. Each is a list of words.
#[derive(Clone, Copy)]
struct Grammar {
    /// Options whose value is the next word. One that is missing here is still passed over,
    /// unless its value names a file.
    values: &'static str,
    /// Options whose value is the code itself.
    inline: &'static str,
    subcommands: &'static str,
    /// What the interpreter adds to a path that names no file.
    endings: &'static str,
}

const NODE: Grammar = Grammar {
    values: "-r --require --import --loader --experimental-loader --env-file -C --conditions \
        --env-file-if-exists --experimental-config-file --openssl-config --icu-data-dir \
        --diagnostic-dir --report-dir --report-directory --report-filename --redirect-warnings \
        --cpu-prof-dir --cpu-prof-name --heap-prof-dir --heap-prof-name --tls-keylog --title \
        --watch-path --allow-fs-read --allow-fs-write --localstorage-file --snapshot-blob \
        --experimental-policy --disable-warning --preload --cwd --tsconfig-override --config -c \
        --import-map --cert --lock -P --project --tsconfig",
    inline: "-e --eval -p --print -pe eval",
    subcommands: "run serve x",
    endings: ".js .mjs .cjs .ts .mts .tsx",
};

/// Packages that run the script after them in their own process.
const RUNNERS: &str = "npm:ts-node npm:tsx npm:vite-node npm:jiti npm:@babel/node npm:esno";

pub(super) fn javascript(kind: &str, launch: &Launch, host: &dyn Surroundings) -> FoundName {
    let args = launch.args();
    let invoked_as = launch.command_line.first().map(|word| file_name(word));
    let runs_package =
        invoked_as == Some("bunx") || kind == "bun" && args.iter().take(2).any(|word| word == "x");
    let find: &dyn Fn(&str) -> _ = &|word| javascript_word(word, runs_package, host);
    match script(launch, 0, NODE, find) {
        Some(runner) if is_listed(&runner.name, RUNNERS) => {
            let start = runner.word.map_or(0, |word| word + 1);
            script(launch, start, NODE, find).unwrap_or(runner)
        }
        Some(found) => found,
        None => FoundName::inline(launch, &args.join(" ")),
    }
}

/// The package or the script that one word of the command line names.
fn javascript_word(word: &str, runs_package: bool, host: &dyn Surroundings) -> Option<FoundName> {
    if let Some(found) = from_registry(word) {
        return Some(found);
    }
    if runs_package && !word.contains("/node_modules/") {
        return from_registry(&format!("npm:{word}"));
    }
    match file(word, NODE, host) {
        // Yarn runs packages from inside zip files, which are no folders to the kernel.
        None if word.contains(".zip/node_modules/") => Some(FoundName::file(word)),
        found => found,
    }
}

pub(super) fn other_language(
    kind: &str,
    launch: &Launch,
    host: &dyn Surroundings,
) -> Option<FoundName> {
    let (values, inline, subcommands) = match kind {
        "sh" | "dash" | "bash" | "zsh" => ("-o -O --rcfile --init-file", "-c -lc -ic -ec -xc", ""),
        "perl" => ("-I", "-e -E -ne -pe -le -lne -lpe -ane -lane", ""),
        "ruby" => ("-I -r -C", "-e -ne -pe", ""),
        "php" => ("-c -d -z", "-r", ""),
        "dotnet" => ("--runtimeconfig --depsfile --additional-deps", "", "exec"),
        _ => return None,
    };
    let grammar = Grammar {
        values,
        inline,
        subcommands,
        endings: "",
    };
    let found = script(launch, 0, grammar, &|word| file(word, grammar, host));
    Some(found.unwrap_or_else(|| FoundName::inline(launch, &launch.args().join(" "))))
}

/// Looks through the arguments from the position `start`.
fn script(
    launch: &Launch,
    start: usize,
    grammar: Grammar,
    find: &dyn Fn(&str) -> Option<FoundName>,
) -> Option<FoundName> {
    let mut words = launch.args().iter().enumerate().skip(start);
    let mut may_be_value = false;
    while let Some((index, word)) = words.next() {
        let (option, attached) = word.split_once('=').unzip();
        if is_listed(option.unwrap_or(word), grammar.inline) {
            let code = attached.or_else(|| Some(words.next()?.1))?;
            return Some(FoundName::inline(launch, code));
        } else if is_listed(word, grammar.values) {
            words.next();
        } else if word.starts_with('-') {
            may_be_value = attached.is_none();
            continue;
        } else if !is_listed(word, grammar.subcommands) {
            match find(word) {
                Some(found) => return Some(found.at(index)),
                None if may_be_value => {}
                None => return None,
            }
        }
        may_be_value = false;
    }
    None
}

fn file(word: &str, grammar: Grammar, host: &dyn Surroundings) -> Option<FoundName> {
    let mut endings = std::iter::once("").chain(grammar.endings.split_whitespace());
    let path = endings.find_map(|ending| host.real_path(&format!("{word}{ending}")))?;
    Some(FoundName::file(&path))
}

/// Deno's `npm:@scope/name@1.2/bin`, the same with `jsr:`, or a script's URL.
fn from_registry(word: &str) -> Option<FoundName> {
    let (registry, specifier) = word.split_once(':')?;
    if is_listed(registry, "http https") {
        let (host, path) = super::bridge::host_and_path(word)?;
        return Some(FoundName::named(format!("exe:{registry}://{host}{path}")));
    }
    if !is_listed(registry, "npm jsr") {
        return None;
    }
    let mut parts = specifier.trim_start_matches('/').split('/');
    let first = parts.next()?;
    let (scope, versioned) = if first.starts_with('@') {
        (format!("{first}/"), parts.next()?)
    } else {
        (String::new(), first)
    };
    let package = versioned.split('@').next()?;
    Some(FoundName::named(format!("{registry}:{scope}{package}")))
}
