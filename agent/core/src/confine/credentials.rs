//! The files that commonly hold a credential.

/// Each is a folder or a file, below any folder.
const PLACES: &[&str] = &[
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".password-store",
    ".config/gcloud",
    ".config/gh",
    ".docker/config.json",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".vault-token",
    ".env",
    "etc/shadow",
    "run/secrets",
    "id_rsa",
    "id_ecdsa",
    "id_ed25519",
];
const ENDINGS: [&str; 4] = [".key", ".p12", ".pfx", ".kdbx"];
/// Beside the keys, and no secret.
const HARMLESS_ENDINGS: [&str; 6] = [
    ".pub",
    "/known_hosts",
    ".example",
    ".sample",
    ".template",
    ".dist",
];

pub fn is_credential_file(path: &str) -> bool {
    let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
    let is_named = tails.any(|tail| PLACES.iter().any(|place| starts_at(place, tail)));
    (is_named || ENDINGS.iter().any(|it| path.ends_with(it)))
        && !path.ends_with('/')
        && !HARMLESS_ENDINGS.iter().any(|it| path.ends_with(it))
}

fn starts_at(place: &str, tail: &str) -> bool {
    // A folder called `.env` is a Python environment.
    let follows = if place == ".env" { '.' } else { '/' };
    let rest = tail.strip_prefix(place);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(follows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_names_count() {
        for path in [
            "/h/.ssh/key",
            "/h/.aws/credentials",
            "/p/.env",
            "/p/.env.local",
            "/a/tls.key",
            "/x/id_rsa",
        ] {
            assert!(is_credential_file(path), "{path}");
        }
        for path in [
            "/h/.ssh/",
            "/h/.ssh/id_rsa.pub",
            "/p/.env.example",
            "/p/.env/bin/a",
            "/p/a.ssh/b",
            "/p/.envoy",
        ] {
            assert!(!is_credential_file(path), "{path}");
        }
    }
}
