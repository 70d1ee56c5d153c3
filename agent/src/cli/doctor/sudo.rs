//! Looks for sudo rules under which an agent's shell could switch mcpfence off.

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

const MAIN_FILE: &str = "/etc/sudoers";
const MORE_FILES: &str = "/etc/sudoers.d";

pub fn check() -> Result<String> {
    let more = fs::read_dir(MORE_FILES).into_iter().flatten().flatten();
    // sudo skips the same names.
    let more = more.filter(|file| !file.file_name().to_string_lossy().contains(['.', '~']));
    let mut found = Vec::new();
    for path in std::iter::once(PathBuf::from(MAIN_FILE)).chain(more.map(|file| file.path())) {
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let text = String::from_utf8_lossy(&text);
        found.extend(passwordless(&text).map(|who| format!("{who} in {}", path.display())));
    }
    ensure!(
        found.is_empty(),
        "sudo needs no password for {}: their agents can become root and switch mcpfence off; \
         remove NOPASSWD, or run agents as another user",
        found.join(", ")
    );
    Ok("no rule lets a user become root without a password".to_owned())
}

/// The first word of each rule that waives the password.
fn passwordless(text: &str) -> impl Iterator<Item = String> {
    let joined = text.replace("\\\n", " ");
    let rules = joined.lines().map(str::trim).filter_map(|line| {
        // `#1000` names a user by uid. Any other `#` starts a comment.
        let is_uid = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
        let is_comment = line.strip_prefix('#').is_some_and(|rest| !is_uid(rest));
        let rule = line.split(" #").next().filter(|_| !is_comment)?;
        let who = rule
            .split_whitespace()
            .next()
            .filter(|&who| who != "root")?;
        (rule.contains("NOPASSWD") || rule.contains("!authenticate")).then(|| who.to_owned())
    });
    rules.collect::<Vec<_>>().into_iter()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_live_rules_for_other_users_than_root_count() {
        let text = "# a ALL=NOPASSWD: ALL\nroot ALL=NOPASSWD: ALL\nb ALL=ALL # NOPASSWD\n\
                    %dev ALL=(ALL) \\\n NOPASSWD: ALL\n#1000 ALL=NOPASSWD: ALL\nDefaults:c !authenticate";
        let found: Vec<_> = super::passwordless(text).collect();
        assert_eq!(found, ["%dev", "#1000", "Defaults:c"]);
    }
}
