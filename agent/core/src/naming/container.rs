//! Names what a container engine's client runs: an image, a Compose service or a container.

use super::words::{first_operand, is_listed};
use super::{FoundName, Launch};
use crate::identity::ServerName;
use crate::text;

/// The long options of Docker, Podman, nerdctl and Compose that stand alone. The others take a
/// value.
const SWITCHES: &str = "--rm --init --interactive --tty --detach --privileged --read-only \
    --quiet --publish-all --no-healthcheck --oom-kill-disable --sig-proxy --replace --rmi \
    --no-hosts --no-hostname --env-host --use-api-socket --disable-content-trust --tls-verify \
    --http-proxy --passwd --read-only-tmpfs --rootfs --unsetenv-all --insecure-registry \
    --latest --no-session --no-deps --no-TTY --no-tty --build --service-ports --use-aliases \
    --remove-orphans --quiet-pull --quiet-build --dry-run --compatibility --all-resources \
    --debug --tls --tlsverify --remote --syslog --transient-store --noout --verbose";
const DEFAULT_REGISTRIES: [&str; 3] = ["docker.io/", "index.docker.io/", "registry-1.docker.io/"];

pub(super) fn target(kind: &str, launch: &Launch) -> Option<FoundName> {
    let mut args = launch.args();
    let mut is_compose = kind == "docker-compose";
    let subcommand = loop {
        // Before the subcommand, `-f`, `-p` and `-H` take values and only `-D` and `-r` do not.
        let at = first_operand(args, |it| takes_value(it, "Dr"))?;
        let word = args[at].as_str();
        args = &args[at + 1..];
        match word {
            "compose" => is_compose = true,
            "container" => {}
            "run" | "exec" | "start" | "attach" => break word,
            _ => return None,
        }
    };
    let letters = match subcommand {
        "start" => "ai",
        _ => "itdqPT",
    };
    let at = first_operand(args, |option| takes_value(option, letters))?;
    let untagged = untagged(&args[at]);
    // If an option was misread, this is its value, which may be a secret.
    let is_name = untagged
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || "._-/:".contains(it));
    if !is_name || untagged.contains("://") {
        return None;
    }
    let mut found = FoundName::named(format!("oci:{}", familiar(untagged)));
    if is_compose || subcommand == "exec" {
        // Projects choose the same service names, and one container can hold several servers.
        let command = args[at + 1..].iter().take(2).cloned().collect::<Vec<_>>();
        let project = if is_compose { &*launch.directory } else { "" };
        found.code = Some(format!("{project} {}", command.join(" ")));
    }
    Some(found)
}

/// The name for an image as its engine keeps it, and then any other way to write that.
pub fn image_names(image: &str) -> Vec<ServerName> {
    const SHORT_ID: usize = 12;
    let image = match image.strip_prefix("sha256:") {
        Some(id) => text::clipped(id, SHORT_ID),
        None => familiar(untagged(image)),
    };
    // Podman puts this before an image that was built on the host, and Docker does not.
    let names = image.strip_prefix("localhost/").into_iter().chain([image]);
    names
        .map(|it| ServerName::new(&format!("oci:{it}")))
        .collect()
}

fn untagged(reference: &str) -> &str {
    let reference = reference.split('@').next().unwrap_or(reference);
    match reference.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => name,
        _ => reference,
    }
}

/// `letters` are the short options that stand alone.
fn takes_value(option: &str, letters: &str) -> bool {
    if option.starts_with("--") {
        return option != "--" && !option.contains('=') && !is_listed(option, SWITCHES);
    }
    // As in `-it`, or with its value attached, as in `-eNAME`.
    let rest = option[1..].trim_start_matches(|letter| letters.contains(letter));
    rest.len() == 1
}

/// The short form, in which Docker shows an image of its own registry.
fn familiar(image: &str) -> &str {
    let mut registries = DEFAULT_REGISTRIES.iter();
    let short = registries.find_map(|registry| image.strip_prefix(registry));
    let short = short.unwrap_or(image);
    short.strip_prefix("library/").unwrap_or(short)
}

pub(super) fn spellings(image: &str) -> Vec<String> {
    let short = familiar(image);
    let mut all = vec![format!("oci:{short}")];
    match short.split_once('/') {
        Some((registry, _)) if registry.contains(['.', ':']) || registry == "localhost" => {}
        Some(_) => all.push(format!("oci:docker.io/{short}")),
        None => {
            all.extend(["docker.io/", "docker.io/library/"].map(|it| format!("oci:{it}{short}")))
        }
    }
    all
}
