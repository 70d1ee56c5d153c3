//! The variables that tell clients which roots to trust, as new logins get them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::install::tool::SYSTEM_PATH;

/// Some clients need one of these, since they do not look in the system's store.
pub(super) const NEEDED: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"];
/// Where one of these is set, it takes the place of the others.
pub(super) const OVERRIDING: [&str; 4] = [
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "DENO_CERT",
];

/// PAM and systemd's user sessions read this one.
pub(super) const ENVIRONMENT: &str = "/etc/environment";
const ENVIRONMENT_DIR: &str = "/etc/environment.d";
/// For shells with no PAM. Its name makes it come after a company's scripts.
pub(super) const PROFILE: &str = "/etc/profile.d/zz-mcpfence.sh";

/// The files that each variable names, for the variables that any login would get.
pub(super) type LoginValues = BTreeMap<&'static str, BTreeSet<PathBuf>>;

pub(super) fn login_values() -> Result<LoginValues> {
    let mut shell = Command::new("sh");
    shell.args(["-l", "-c", "env"]).env_clear().current_dir("/");
    shell.env("PATH", SYSTEM_PATH).env("HOME", "/nonexistent");
    let output = shell.stdin(Stdio::null()).output();
    let mut texts = vec![output.context("cannot start a login shell")?.stdout];
    texts.extend(fs::read(ENVIRONMENT));
    for entry in fs::read_dir(ENVIRONMENT_DIR)
        .into_iter()
        .flatten()
        .flatten()
    {
        if entry.path().extension().is_some_and(|it| it == "conf") {
            texts.extend(fs::read(entry.path()));
        }
    }
    Ok(values_in(&String::from_utf8_lossy(&texts.join(&b'\n'))))
}

fn values_in(text: &str) -> LoginValues {
    let mut values = LoginValues::new();
    for line in text.lines() {
        let line = line.trim_start_matches('\u{feff}').trim();
        let Some((name, value)) = line.trim_start_matches("export ").split_once('=') else {
            continue;
        };
        let value = value.split(" #").next().unwrap_or(value);
        let value = value.trim().trim_matches(['"', '\'']);
        if let Some(variable) = NEEDED
            .into_iter()
            .chain(OVERRIDING)
            .find(|it| *it == name.trim())
            && !value.is_empty()
        {
            values.entry(variable).or_default().insert(value.into());
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_however_it_is_written() {
        for line in [
            "SSL_CERT_FILE=/etc/corp ca.pem",
            "\u{feff}export SSL_CERT_FILE=\"/etc/corp ca.pem\"\r",
            "  SSL_CERT_FILE='/etc/corp ca.pem' # Ours.",
        ] {
            let text = format!("{line}\n#DENO_CERT=/a\nCURL_CA_BUNDLE=\nMY_SSL_CERT_FILE=/b");
            let expected = [("SSL_CERT_FILE", ["/etc/corp ca.pem".into()].into())];
            assert_eq!(values_in(&text), expected.into(), "{line}");
        }
    }
}
