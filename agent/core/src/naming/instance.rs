//! Tells two servers of one name apart by their arguments, directory and environment.
//!
//! Pins belong to the code, so all instances of it share them. Where unrelated code has one name,
//! pins are also kept apart by the text after `-c` or `-e`, a bridge's path, a Compose project's
//! directory, the command of a container's `exec`, or the arguments of `ssh` and the like.

use std::collections::{BTreeMap, BTreeSet};

use super::words::is_listed;
use super::{Launch, Named};
use crate::identity::Instance;
use crate::record::mask::{self, MASK};
use crate::text;

/// Variables that differ from one run to the next, and say nothing of what a server acts on.
/// One that is missing here costs a second approval after a restart, and no more.
const VOLATILE: &str = "_ PWD OLDPWD SHLVL PATH TMPDIR TERM COLORTERM COLUMNS LINES LS_COLORS \
    DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOWID DBUS_SESSION_BUS_ADDRESS GPG_TTY STY WINDOW \
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID MANAGERPID NOTIFY_SOCKET SUDO_COMMAND UV \
    VIRTUAL_ENV INIT_CWD NODE NODE_OPTIONS NODE_PATH BERRY_BIN_FOLDER COLOR TRACEPARENT \
    CLAUDE_CODE_SESSION_ID CLAUDE_CODE_SSE_PORT CLAUDE_CODE_CHILD_NOTES_DIR \
    CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS OPENCODE_PID WT_SESSION WSL_INTEROP";
const VOLATILE_PREFIXES: &str = "npm_ UV_INTERNAL_ SSH_ TERM_ TMUX XDG_SESSION_ VSCODE_ GNOME_ \
    KONSOLE_ KITTY_ ALACRITTY_ WEZTERM_ ITERM_ ZELLIJ LISTEN_ DOCKER_CLI_PLUGIN_ CLAUDE_CODE_MESSAGING_";

/// Beside the names that the trail masks. A connection string often holds a password.
const CREDENTIAL_ENDINGS: &str = "_PAT _DSN _CONNECTION_STRING _KEY_ID DATABASE_URL DATABASE_URI \
    REDIS_URL MONGODB_URI SSH_AUTH_SOCK KUBECONFIG";

const ID_DIGITS: usize = 12;
const MAX_ARGUMENTS: usize = 64;
const MAX_VARIABLES: usize = 128;
const MAX_WORD_BYTES: usize = 256;

/// `environment` holds words such as `NAME=value`. `digest` must be keyed, or a short secret
/// could be guessed from an id.
pub fn instance(
    launch: &Launch,
    named: &Named,
    environment: &[String],
    digest: impl Fn(&[u8]) -> String,
) -> Instance {
    let variables: BTreeMap<&str, &str> = environment
        .iter()
        .filter_map(|entry| entry.split_once('='))
        .filter(|(name, _)| !is_volatile(name))
        .collect();
    let command = serde_json::json!([named.name, named.code, named.arguments]);
    let names = variables.keys().take(MAX_VARIABLES);
    Instance {
        id: id_of(
            &digest,
            serde_json::json!([command, launch.directory, variables]),
        ),
        command: id_of(&digest, command),
        code: named
            .code
            .as_deref()
            .map(|code| id_of(&digest, code.into())),
        arguments: masked(&named.arguments),
        directory: shown(&launch.directory),
        variables: names.map(|name| shown(name)).collect(),
        credentials: credentials(environment, &named.arguments),
    }
}

fn credentials(environment: &[String], arguments: &[String]) -> Vec<String> {
    let mut names = BTreeSet::new();
    let variables = environment.iter().filter_map(|entry| entry.split_once('='));
    names.extend(
        variables
            .map(|(name, _)| name)
            .filter(|it| is_credential(it)),
    );
    let mut previous = "";
    for word in arguments {
        let (option, value) = match word.split_once('=') {
            Some(attached) if word.starts_with('-') => attached,
            _ => (previous, word.as_str()),
        };
        // Only what stands where a name does is taken, since a bare word may be the secret itself.
        if is_listed(option, "-e --env -H --header --headers") {
            let name = value.split(['=', ':']).next();
            names.extend(name.filter(|it| is_credential(it)));
        } else if option.starts_with("--") && is_credential(option) && !value.starts_with('-') {
            names.insert(option);
        } else if url::Url::parse(value).is_ok_and(|url| url.password().is_some()) {
            names.insert("(a password in a URL)");
        }
        previous = word;
    }
    names.into_iter().take(MAX_VARIABLES).map(shown).collect()
}

fn is_credential(name: &str) -> bool {
    let mut endings = CREDENTIAL_ENDINGS.split_ascii_whitespace();
    name.chars().all(is_name_character)
        && !is_listed(name, "PWD OLDPWD")
        && (is_secret(name) || endings.any(|ending| name.ends_with(ending)))
}

fn id_of(digest: impl Fn(&[u8]) -> String, parts: serde_json::Value) -> String {
    text::clipped(&digest(parts.to_string().as_bytes()), ID_DIGITS).to_owned()
}

fn is_volatile(name: &str) -> bool {
    let mut prefixes = VOLATILE_PREFIXES.split_ascii_whitespace();
    is_listed(name, VOLATILE) || prefixes.any(|prefix| name.starts_with(prefix))
}

fn masked(arguments: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    for (index, word) in arguments.iter().enumerate().take(MAX_ARGUMENTS) {
        let previous = index.checked_sub(1).map_or("", |at| &arguments[at]);
        let two_back = index.checked_sub(2).map_or("", |at| &arguments[at]);
        let is_secret_option = previous.starts_with('-') && is_secret(previous);
        // mcp-proxy takes a header or a variable as two words.
        let is_second_of_pair = is_listed(two_back, "-H --headers -e --env")
            && previous.chars().all(is_name_character)
            && !word.contains('/');
        if (is_secret_option || is_second_of_pair) && !word.starts_with('-') {
            words.push(MASK.to_owned());
        } else {
            words.push(shown(&without_value(word, previous)));
        }
    }
    if arguments.len() > MAX_ARGUMENTS {
        words.push("…".to_owned());
    }
    words
}

/// Keeps the name of a variable, a header or a secret option, and a URL up to its query.
fn without_value(word: &str, previous: &str) -> String {
    if let Some((option, value)) = word.split_once('=')
        && is_listed(option, "--env --header")
    {
        return format!("{option}={}", without_value(value, option));
    }
    if let Some((address, _query)) = word.split_once('?').filter(|_| word.contains("://")) {
        return format!("{address}?{MASK}");
    }
    let Some(end) = word.find(['=', ':']) else {
        return word.to_owned();
    };
    let name = &word[..end];
    let bare_name = name.strip_prefix("-e").unwrap_or(name);
    let is_variable = word[end..].starts_with('=')
        && bare_name.starts_with(|first: char| first.is_ascii_uppercase())
        && !bare_name.contains(|c: char| c.is_ascii_lowercase());
    let is_value = is_listed(previous, "-e -ie --env -H --header");
    if is_variable || is_value && name.chars().all(is_name_character) || is_secret(name) {
        return format!("{}{MASK}", &word[..=end]);
    }
    word.to_owned()
}

fn is_secret(name: &str) -> bool {
    !name.contains('=') && (mask::is_secret_name(name) || name.to_lowercase().ends_with("key"))
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-".contains(c)
}

fn shown(word: &str) -> String {
    text::printable(&mask::bounded(word, MAX_WORD_BYTES)).into_owned()
}
