//! Finds secrets by their format or their name. There is no guess from entropy, which would also
//! mask the git hashes and UUIDs that an investigation needs.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::{secret, text};

pub const MASK: &str = "[masked]";

/// The most that a record keeps of one text.
pub const MAX_TEXT_BYTES: usize = 1024;

/// No pattern matches anything shorter.
const SHORTEST_SECRET: usize = 4;

/// How far past a cut we look, so that a token across it is still recognised.
const LOOKAHEAD: usize = 1024;

const PRIVATE_KEY: &str =
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]+-----|\z)";

/// What only the trail masks, beside the known formats: each whole, or only its one group if it has one.
/// [`pattern`] fills in the braces.
const PATTERNS: &[&str] = &[
    PRIVATE_KEY,
    // A password may itself hold an `@`, so the last one ends it.
    r"://[^\s/:]*:([^\s/]+)@",
    r"://([\w-]{20,})@",
    r"[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=([^\s&\x22']+)",
    r"[?&]key=([\w-]{16,})",
    // Headers. The match that starts first wins, so these start as early as the forms below.
    r"{NAME_START}?(?i:authorization){QUOTE}?\s*[:=]\s*{QUOTE}?(?:[A-Za-z]+ +)?([^\s\x22'\\]+)",
    r"\b(?i:bearer) +([\w.~+/=-]{16,})",
    r"{NAME_START}?(?i:cookie): *([^\s\x22'=]+=[^\r\n\x22']*)",
    // Assignments. A bare PWD is the shell's working directory.
    r"(?:{NAME}|{SUFFIX}){ASSIGNED}({VALUE})",
    r"\b(?:(?i:pass|auth|otp|cvv|cvc|jwt)|[Pp]wd){ASSIGNED}({VALUE})",
    r"(?:{NAME}|{SUFFIX}):[ \t]+({VALUE})",
    // With no space after the colon, a path such as /etc/passwd:1 or Token::new must not match.
    r"{NAME_START}(?:{NAME}|{SUFFIX}):({SPACED}|[^\s\x22'&;:][^\s\x22'&;]*)",
    r"<[\w:-]*{NAME}>([^<]+)",
    r"\b(?i:identified by|password) +('[^']+'?)",
    r"\b(?:login +\S+\s+password|aws_secret_access_key|aws_session_token) +([^\s=]\S*)",
    // Options, on a command line and in a JSON list of arguments
    r"(?:^|[\s\x22']){OPTION} +({SPACED}|[^\s\x22'-][^\s\x22']*)",
    r"{QUOTE}{OPTION}{QUOTE}, *({QUOTED})",
    r"(?:^|\s)(?:-u[ =]?|--(?:proxy-)?user[ =])[\x22']?[^\s:]+:([^\s\x22']*[^\s\x22'0-9][^\s\x22']*)",
    r"\b(?:mysql|mariadb)[\w-]*{ARGUMENTS} -p({QUOTED}|\S+)",
    r"\b(?:sshpass|(?:docker|podman|az|oc) login{ARGUMENTS}) -p *({QUOTED}|\S+)",
    r"\b(?:redis|valkey)-cli{ARGUMENTS} -a +({QUOTED}|\S+)",
];

/// Endings of a secret's name, in any case. A `_` stands for any separator, or none.
const SECRET_NAMES: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passcode",
    "secret",
    "secrets",
    "token",
    "api_key",
    "api_keys",
    "access_key",
    "account_key",
    "app_key",
    "auth_key",
    "encryption_key",
    "license_key",
    "master_key",
    "private_key",
    "secret_key",
    "secret_key_base",
    "session_key",
    "signing_key",
    "subscription_key",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
];

/// Too short to look for at the end of a longer word.
const SECRET_WORDS: &[&str] = &["pass", "pwd", "pw", "auth", "otp", "cvv", "cvc", "jwt"];

/// Only in capitals, as in `STRIPE_KEY`: a `sort_key` is no secret.
const VARIABLE_ENDINGS: &[&str] = &["_KEY", "_PAT"];

/// All of [`PATTERNS`] as one expression, so that text and keys share one list of names.
fn pattern() -> String {
    let names = SECRET_NAMES.join("|").replace('_', "[_-]?");
    let words = SECRET_WORDS.join("|");
    let endings = VARIABLE_ENDINGS.join("|");
    let patterns = PATTERNS.iter().copied().chain(secret::shapes());
    Vec::from_iter(patterns)
        .join("|")
        .replace("{OPTION}", r"--?(?:[\w-]*(?:{NAME}|{SUFFIX})|{WORD})")
        .replace("{SUFFIX}", &format!("(?:[_-]{{WORD}}|{endings})"))
        .replace("{NAME}", &format!("(?i:{names})"))
        .replace("{WORD}", &format!("(?i:{words})"))
        .replace("{ASSIGNED}", r"(?:{QUOTE}?\s*(?:=>|:=|=)|{QUOTE}\s*:)\s*")
        .replace("{NAME_START}", r"(?:(?:^|[\s\x22',;{(=])[\w-]*)")
        .replace("{VALUE}", r"{SPACED}|[^\s\x22'&;]+")
        .replace(
            "{SPACED}",
            r"{QUOTED}|{PRIVATE_KEY}|(?i:bearer|basic) +[^\s\x22'&;]+",
        )
        .replace("{PRIVATE_KEY}", PRIVATE_KEY)
        // JSON inside a JSON string has a backslash before each quote.
        .replace(
            "{QUOTED}",
            r"\\\x22[^\x22]+\x22?|\x22(?:\\.|[^\x22])+\x22?|'[^']+'?",
        )
        .replace("{QUOTE}", r"(?:\\?[\x22'])")
        // Only plain words, since what a match passes over is not searched again.
        .replace("{ARGUMENTS}", r"(?: (?:--(?:host|port|user)=)?[\w./-]+)*?")
}

static SECRETS: LazyLock<Option<Regex>> =
    LazyLock::new(|| RegexBuilder::new(&pattern()).unicode(false).build().ok());

/// Compiles the patterns now rather than at their first use.
pub fn prepare() {
    LazyLock::force(&SECRETS);
}

/// Whether a key, or any step of a path such as `args.auth.user`, names a secret.
pub fn is_secret_name(name: &str) -> bool {
    name.split('.').any(|step| {
        let letters = last_letters(step);
        let last_word = step.rsplit(['_', '-']).next().unwrap_or(step);
        NAME_ENDINGS
            .iter()
            .any(|&(ending, mask)| letters & mask == ending)
            || SECRET_WORDS
                .iter()
                .any(|word| word.eq_ignore_ascii_case(last_word))
            || VARIABLE_ENDINGS.iter().any(|ending| step.ends_with(ending))
    })
}

/// The letters of each of [`SECRET_NAMES`], and the bits that they take. Each kept value's name is
/// compared with them all.
static NAME_ENDINGS: LazyLock<Vec<(u128, u128)>> = LazyLock::new(|| {
    let endings = SECRET_NAMES.iter().map(|name| last_letters(name));
    endings
        .map(|ending| (ending, u128::MAX >> (ending.leading_zeros() / 8 * 8)))
        .collect()
});

/// The last sixteen, in lower case, with the very last in the lowest byte.
fn last_letters(name: &str) -> u128 {
    let letters = name.bytes().filter(u8::is_ascii_alphabetic);
    letters.fold(0, |earlier, letter| {
        earlier << 8 | u128::from(letter.to_ascii_lowercase())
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

    /// Checks that `form` keeps its start, and loses the secret put in place of its `%`.
    #[track_caller]
    fn assert_masks(form: &str) {
        let said = form.replace('%', "madeUpValue1234567890");
        let shown = text(&said);
        let start = form.split(['%', '"', '\'', '\\', '=', ':']).next().unwrap();
        assert!(
            shown.starts_with(start) && !shown.contains("madeUp"),
            "{shown}"
        );
    }

    #[test]
    fn every_secret_name_is_masked_in_every_form() {
        let names = SECRET_NAMES.iter().chain(SECRET_WORDS);
        for name in names.map(|name| format!("db_{name}")) {
            for name in [name.to_uppercase(), name.replace('_', "-"), name] {
                assert!(is_secret_name(&name), "{name}");
                for form in [
                    "NAME=% migrate",
                    "export NAME='%'",
                    "NAME = \"%\"",
                    "NAME: %",
                    "curl -H \"X-NAME:%\" example.org",
                    "/a?b=1&NAME=%&c=2",
                    "tool --NAME % -v",
                    "tool -NAME '%'",
                    "tool --NAME=%",
                    r#"["tool", "--NAME", "%"]"#,
                    r#"{"NAME":"%"}"#,
                    r#"{\"NAME\": \"%\"}"#,
                ] {
                    assert_masks(&form.replace("NAME", &name));
                }
            }
        }
    }

    #[test]
    fn the_forms_of_particular_programs_and_languages_are_masked() {
        for form in [
            "STRIPE_KEY=% GITHUB_PAT=% run",
            "Server=db;Uid=app;Pwd=%;",
            "tool --pass %",
            "curl -H 'Authorization:Negotiate %' -H 'Cookie:a=1; b=%'",
            "curl -H 'X-Auth: Bearer %' --token Basic %",
            concat!("PRIVATE_KEY=-----BEGIN PRIVATE", " KEY-----\n%"),
            "mysql --user=me -p% && mysql --password=% -p",
            "mysql -h db -u root -p% shop",
            "sshpass -p % ssh host",
            "docker login -u me -p % registry.example",
            "redis-cli -h cache -a % ping",
            "curl -ume:% example.org",
            "curl -H 'Cookie: theme=dark; id=%' example.org",
            "git clone https://%@example.org/a.git",
            "https://example.org/maps?key=%",
            "aws configure set aws_secret_access_key %",
            "machine example.org login me password %",
            "CREATE USER me IDENTIFIED BY '%'",
            "ALTER ROLE me WITH PASSWORD '%'",
            "<password>%</password>",
            "password := \"%\"",
            "['password' => '%']",
            r#"{"password": "a\" %"}"#,
            r#"{\"password\": \"a %\"}"#,
            r#"{\"Authorization\": \"Basic %\"}"#,
        ] {
            assert_masks(form);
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
            "docker run -v /etc/passwd:/etc/passwd -p 80:80 image",
            "docker login --password-stdin registry.example",
            "tool --token-file /run/token --max-tokens 5",
            "mysql -p shop && mkdir -p out",
            "ssh://git@example.org/a.git",
            "let token_kind = Token::new(sort_key=1, bypass=2);",
            "PWD=/home/me OLDPWD=/ author=me",
            "all tests pass: 12",
            "reset the password tomorrow",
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
