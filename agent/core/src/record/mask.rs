//! Finds secrets by their format or their name. There is no guess from entropy, which would also
//! mask the git hashes and UUIDs that an investigation needs.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::text;

pub const MASK: &str = "[masked]";

/// No pattern matches anything shorter.
const SHORTEST_SECRET: usize = 5;

/// How far past a cut we look, so that a token across it is still recognised.
const LOOKAHEAD: usize = 1024;

/// Each is masked whole, or only its one group if it has one.
const PATTERNS: &[&str] = &[
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]+-----|\z)",
    r"AGE-SECRET-KEY-1[0-9A-Z]{20,}",
    // GitHub, GitLab
    r"gh[pousr]_[A-Za-z0-9]{20,}",
    r"github_pat_\w{20,}",
    r"gl(?:pat|rt|dt|ptt|oas)-[\w.-]{16,}",
    // AWS, Google
    r"\b(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",
    r"AIza[\w-]{30,}",
    r"\bya29\.[\w.-]{20,}",
    r"GOCSPX-[\w-]{20,}",
    // Slack, Discord
    r"\b(?:xox[a-z]|xapp)-[A-Za-z0-9-]{10,}",
    r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]+)",
    r"discord(?:app)?\.com/api/webhooks/([\w/-]+)",
    // OpenAI, Anthropic, Stripe, SendGrid
    r"\bsk-[\w-]{20,}",
    r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",
    r"\bSG\.[\w-]{16,}\.[\w-]{16,}",
    // Package registries, Vault, and others with a fixed prefix
    r"\b(?:npm|hf|whsec|dop_v1|shpat|lin_api|ntn|sbp|gsk)_[A-Za-z0-9]{24,}",
    r"\b(?:pypi-AgE|dckr_pat_|hv[sbr]\.)[\w-]{20,}",
    // JSON Web Tokens
    r"\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?",
    // A password may itself hold an `@`, so the last one ends it.
    r"://[^\s/:]*:([^\s/]+)@",
    r"(?i:authorization)[\x22']?\s*[:=]\s*[\x22']?(?:[A-Za-z]+ +)?([^\s\x22']+)",
    r"\b(?i:bearer) +([\w.~+/=-]{16,})",
    r"(?:^|\s)(?:-u|--user)[ =][\x22']?[^\s:]+:([^\s\x22']*[^\s\x22'0-9][^\s\x22']*)",
    r"[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=([^\s&\x22']+)",
    concat!(
        r"(?i:password|passwd|passphrase|secret|token|(?:api|access|account|private|secret)[_-]?key)",
        r"(?:\\?[\x22']?\s*=\s*|\\?[\x22']\s*:\s*|: +)",
        r"(\x22[^\x22]+\x22?|'[^']+'?|[^\s\x22'&;]+)",
    ),
    r"--(?:password|passphrase|secret|token|api-key) +(\x22[^\x22]+\x22?|'[^']+'?|[^\s-]\S*)",
];

/// Compared in lower case with separators removed, against the end of a name.
const SECRET_NAMES: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passcode",
    "secret",
    "secrets",
    "token",
    "apikey",
    "apikeys",
    "accesskey",
    "accountkey",
    "privatekey",
    "secretkey",
    "signingkey",
    "encryptionkey",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
];

const LONGEST_NAME: usize = 16;

/// Too short to look for at the end of a longer word.
const SECRET_WORDS: &[&str] = &["pass", "pwd", "auth", "otp", "cvv", "cvc"];

static SECRETS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    RegexBuilder::new(&PATTERNS.join("|"))
        .unicode(false)
        .build()
        .ok()
});

/// Compiles the patterns now rather than at their first use.
pub fn prepare() {
    LazyLock::force(&SECRETS);
}

/// Whether a key, or any step of a path such as `args.auth.user`, names a secret.
pub fn is_secret_name(name: &str) -> bool {
    name.split('.').any(|step| {
        let mut ending = [0; LONGEST_NAME];
        let letters = step.bytes().rev().filter(u8::is_ascii_alphabetic);
        for (slot, letter) in ending.iter_mut().rev().zip(letters) {
            *slot = letter.to_ascii_lowercase();
        }
        // Byte by byte, so that nearly every word fails at once. This runs for each kept value.
        let ends_in = |word: &&str| {
            word.bytes()
                .rev()
                .zip(ending.iter().rev())
                .all(|(a, &b)| a == b)
        };
        let last_word = step.rsplit(['_', '-']).next().unwrap_or(step);
        let is_last_word = |word: &&str| word.eq_ignore_ascii_case(last_word);
        SECRET_NAMES.iter().any(ends_in) || SECRET_WORDS.iter().any(is_last_word)
    })
}

/// The text with each secret in it replaced by [`MASK`].
pub fn text(text: &str) -> Cow<'_, str> {
    if text.len() < SHORTEST_SECRET {
        return Cow::Borrowed(text);
    }
    let Some(secrets) = &*SECRETS else {
        return Cow::Borrowed(MASK);
    };
    if !secrets.is_match(text.as_bytes()) {
        return Cow::Borrowed(text);
    }
    let masked = secrets.replace_all(text.as_bytes(), |found: &Captures<'_>| {
        let whole = found.get_match();
        let secret = found.iter().flatten().last().unwrap_or(whole);
        let before = &text.as_bytes()[whole.start()..secret.start()];
        let after = &text.as_bytes()[secret.end()..whole.end()];
        [before, MASK.as_bytes(), after].concat()
    });
    Cow::Owned(String::from_utf8_lossy(&masked).into_owned())
}

/// The masked text in at most `max_bytes`, ending in `…` if it was cut.
pub fn bounded(whole: &str, max_bytes: usize) -> Cow<'_, str> {
    let seen = text::clipped(whole, max_bytes + LOOKAHEAD);
    let masked = text(seen);
    let all_seen = seen.len() == whole.len();
    if all_seen && masked.len() <= max_bytes {
        return masked;
    }
    // Masking shortens the text, and the end of what was seen may be the start of a secret.
    let checked = masked
        .len()
        .saturating_sub(if all_seen { 0 } else { LOOKAHEAD });
    let length = checked.min(max_bytes.saturating_sub('…'.len_utf8()));
    Cow::Owned(format!("{}…", text::clipped(&masked, length)))
}

pub(super) fn in_place(text: &mut String, max_bytes: usize) {
    if let Cow::Owned(changed) = bounded(text, max_bytes) {
        *text = changed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_tokens_are_masked() {
        let body = "Ab3".repeat(14);
        let prefixes = "ghp_ github_pat_ glpat- AIza xoxb- sk-ant-api03- sk_live_ npm_ hf_ hvs.";
        for prefix in prefixes.split(' ') {
            let said = format!("use {prefix}{body}, please");
            assert_eq!(text(&said), "use [masked], please", "{prefix}");
        }
        assert_eq!(text(&format!("AKIA{}", "Q7".repeat(8))), MASK);
        assert_eq!(text(&format!("eyJ{body}.{body}.{body}")), MASK);
    }

    #[test]
    fn a_private_key_is_masked_even_without_its_end() {
        let key = ["-----BEGIN RSA PRIVATE", "KEY-----\nMIIE\nabc"].join(" ");
        assert_eq!(text(&format!("a {key}")), "a [masked]");
        let ended = format!("{key}\n-----END RSA PRIVATE KEY----- b");
        assert_eq!(text(&ended), "[masked] b");
    }

    #[test]
    fn only_the_secret_part_of_a_url_or_command_is_masked() {
        for (given, masked) in [
            ("postgres://app:p@ss@db/x", "postgres://app:[masked]@db/x"),
            ("redis://:pw@cache", "redis://:[masked]@cache"),
            ("/a?access_token=abc&b=1", "/a?access_token=[masked]&b=1"),
            ("PGPASSWORD='a b' psql", "PGPASSWORD=[masked] psql"),
            ("Authorization: Basic dTpw", "Authorization: Basic [masked]"),
            ("curl -u me:pw https://x", "curl -u me:[masked] https://x"),
            ("login --token abc -v", "login --token [masked] -v"),
            (r#"{"password": "é b"}"#, r#"{"password": [masked]}"#),
        ] {
            assert_eq!(text(given), masked);
        }
    }

    #[test]
    fn hashes_ids_and_ordinary_text_are_left_alone() {
        for plain in [
            "9fceb02d0ae598e95dc970b74767f19372d61af8",
            "123e4567-e89b-12d3-a456-426614174000",
            "https://example.com:8443/@scope/name",
            "task-force-meeting-notes-for-december",
            "docker run -u 1000:1000 image",
            "/etc/passwd",
            "max_tokens=100",
        ] {
            assert_eq!(text(plain), plain);
        }
    }

    #[test]
    fn secret_names_are_known_in_any_style() {
        for name in [
            "password",
            "dbPassword",
            "X-Api-Key",
            "args.auth.user",
            "DB_PASS",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        assert!(SECRET_NAMES.iter().all(|name| is_secret_name(name)));
        for name in ["args.path", "max_tokens", "author", "bypass", "key", ""] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_token_across_the_cut_leaves_no_trace() {
        for padding in 0..80 {
            let said = format!(
                "{} ghp_{}{}",
                "x".repeat(padding),
                "Z".repeat(36),
                " y".repeat(900)
            );
            let shown = bounded(&said, 64);
            assert!(shown.len() <= 64 && !shown.contains('Z'), "{shown}");
        }
    }
}
