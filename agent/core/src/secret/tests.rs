use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const HEX: &str = "0123456789abcdef";
const BASE32: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

/// Tests make their secrets up, so that no scanner takes this file for a leak.
fn random(alphabet: &str, length: usize) -> String {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    let picked = bytes
        .iter()
        .map(|&byte| alphabet.as_bytes()[usize::from(byte) % alphabet.len()]);
    picked.map(char::from).collect()
}

fn with_checksum(prefix: &str) -> String {
    let body = random(LETTERS, 30);
    let sum = formats::checksum(body.as_bytes());
    format!("{prefix}{body}{}", String::from_utf8_lossy(&sum))
}

pub(crate) fn github_token() -> String {
    with_checksum("ghp_")
}

pub(crate) fn private_key() -> String {
    let lines = format!("{}\n", random(LETTERS, 64)).repeat(25);
    format!(
        "-----BEGIN RSA {0}-----\n{lines}-----END RSA {0}-----",
        "PRIVATE KEY"
    )
}

/// The kind, and the text with `%` where the secret goes, and the secret.
fn samples() -> Vec<(&'static str, &'static str, String)> {
    let mut samples = vec![
        ("private-key", "%", private_key()),
        ("github-token", "%", github_token()),
        ("npm-token", "%", with_checksum("npm_")),
        (
            "aws-secret-key",
            "aws_secret_access_key = %",
            random(LETTERS, 39) + "/",
        ),
        (
            "aws-secret-key",
            "\"SecretAccessKey\": \"%\"",
            random(LETTERS, 40),
        ),
        ("azure-key", "AccountKey=%;", random(LETTERS, 86) + "=="),
        (
            "slack-webhook",
            "https://hooks.slack.com/services/%",
            format!("T024BE7LD/B024BE7LH/{}", random(LETTERS, 24)),
        ),
        (
            "discord-webhook",
            "https://discord.com/api/webhooks/%",
            format!("{}/{}", random("0123456789", 19), random(LETTERS, 68)),
        ),
        (
            "openai-key",
            "%",
            format!("sk-proj-{0}T3BlbkFJ{0}", random(LETTERS, 74)),
        ),
        (
            "sendgrid-key",
            "%",
            format!("SG.{}.{}", random(LETTERS, 22), random(LETTERS, 43)),
        ),
        (
            "jwt",
            "Bearer %",
            format!("eyJ{0}.eyJ{0}.{0}", random(LETTERS, 43)),
        ),
        (
            "url-password",
            "postgres://app:%@db/shop",
            random(LETTERS, 14) + "7",
        ),
    ];
    for (kind, prefix, alphabet, length) in [
        ("age-key", "AGE-SECRET-KEY-1", BASE32, 58),
        ("github-token", "github_pat_", LETTERS, 82),
        ("gitlab-token", "glpat-", LETTERS, 20),
        ("aws-key-id", "AKIA", BASE32, 16),
        ("google-key", "AIza", LETTERS, 35),
        ("google-token", "ya29.", LETTERS, 200),
        ("google-client-secret", "GOCSPX-", LETTERS, 28),
        ("slack-token", "xoxb-", LETTERS, 52),
        ("anthropic-key", "sk-ant-api03-", LETTERS, 95),
        ("openrouter-key", "sk-or-v1-", HEX, 64),
        ("stripe-key", "sk_live_", LETTERS, 99),
        ("webhook-secret", "whsec_", LETTERS, 32),
        ("pypi-token", "pypi-AgE", LETTERS, 170),
        ("docker-token", "dckr_pat_", LETTERS, 27),
        ("huggingface-token", "hf_", LETTERS, 34),
        ("vault-token", "hvs.", LETTERS, 91),
        ("digitalocean-token", "dop_v1_", HEX, 64),
        ("shopify-token", "shpat_", HEX, 32),
        ("linear-key", "lin_api_", LETTERS, 40),
        ("notion-token", "ntn_", LETTERS, 46),
        ("supabase-token", "sbp_", HEX, 40),
        ("groq-key", "gsk_", LETTERS, 52),
    ] {
        samples.push((kind, "%", format!("{prefix}{}", random(alphabet, length))));
    }
    samples
}

fn replaced(text: &str, secrets: Vec<Secret>) -> String {
    let mut text = text.to_owned();
    for secret in secrets.into_iter().rev() {
        text.replace_range(secret.range, &placeholder(&secret.kind));
    }
    text
}

fn redacted(text: &str) -> String {
    replaced(text, find(text.as_bytes()))
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

fn unquoted(json: &str) -> String {
    serde_json::from_str(json).unwrap()
}

fn all_escaped(text: &str) -> String {
    let escapes = text.chars().map(|it| match it {
        '\n' | '"' => quoted(&it.to_string())[1..3].to_owned(),
        _ => format!("\\u{:04x}", u32::from(it)),
    });
    format!("\"{}\"", escapes.collect::<String>())
}

#[test]
fn every_format_is_replaced_alone_however_json_has_it() {
    let samples = samples();
    for format in &FORMATS {
        assert!(
            samples.iter().any(|it| it.0 == format.kind),
            "{}",
            format.kind
        );
    }
    for (kind, form, secret) in samples {
        for around in [
            "%",
            "KEY=%\nnext",
            "a\n%",
            "\t%. So",
            "é'%'",
            "\x1b[1m%\x1b[0m",
            "C:\\ %",
        ] {
            let text = around.replace('%', form).replace('%', &secret);
            let expected = around.replace('%', form).replace('%', &placeholder(kind));
            let json = quoted(&text);
            assert_eq!(unquoted(&redacted(&json)), expected);
            assert_eq!(unquoted(&redacted(&json.replace('/', "\\/"))), expected);
            assert_eq!(unquoted(&unquoted(&redacted(&quoted(&json)))), expected);
        }
        let text = form.replace('%', &secret);
        let expected = form.replace('%', &placeholder(kind));
        assert_eq!(unquoted(&redacted(&all_escaped(&text))), expected);
        assert!(
            !crate::record::mask::text(&text).contains(&secret),
            "{kind}"
        );
    }
}

#[test]
fn the_checksum_is_github_s() {
    assert_eq!(
        &formats::checksum(b"zQWBuTSOoRi4A9spHcVY5ncnsDkxkJ"),
        b"0mLq17"
    );
    let mut mistyped = github_token();
    mistyped.replace_range(10..12, "zz");
    assert_eq!(find(mistyped.as_bytes()), []);
}

#[test]
fn a_key_is_found_in_a_diff_with_line_numbers_and_cut_short() {
    let key = private_key();
    let numbered = key
        .lines()
        .enumerate()
        .map(|(at, line)| format!("{at}\t{line}\n"));
    for text in [
        format!("+{}", key.replace('\n', "\n+")),
        format!("-{}", key.replace('\n', "\n-")),
        key.replace('\n', "\r\n"),
        numbered.collect(),
        key.lines().take(4).collect::<Vec<_>>().join("\n"),
    ] {
        let left = unquoted(&redacted(&quoted(&text)));
        assert!(left.len() < 40 && left.contains("-private-key"), "{left}");
    }
}

#[test]
fn code_examples_hashes_and_images_are_left_alone() {
    let image = format!("{0}/AKIA{1}+{0}", random(LETTERS, 100), random(BASE32, 16));
    let header = "-----BEGIN PRIVATE KEY-----";
    for text in [
        "let password = read_password(); // the secret token",
        "9fceb02d0ae598e95dc970b74767f19372d61af8 123e4567-e89b-12d3-a456-426614174000",
        "task-force-meeting-notes-for-december-and-for-the-year-after-that",
        "AKIAIOSFODNN7EXAMPLE",
        "postgres://user:password@localhost redis://:${REDIS_PASSWORD}@cache",
        "https://example.com:8443/@scope/name",
        &format!("ghp_{}", "x".repeat(36)),
        &format!(
            "if text.starts_with('{header}') {{ strip(text, '{}') }}",
            header.replace("BEGIN", "END")
        ),
        &format!("\n{}", &with_checksum("npm_")[1..]),
        &image,
    ] {
        assert_eq!(find(quoted(text).as_bytes()), [], "{text}");
    }
}

#[test]
fn an_own_format_sees_words_as_the_model_does() {
    let formats = [OwnFormat {
        kind: "ticket".into(),
        regex: Regex::new(r"\bACME-\S{8,}").unwrap(),
    }];
    let json = r#"["a\nACME-12345678\nb","\u0041CME-12345678","xACME-12345678"]"#;
    assert_eq!(
        replaced(json, find_own(&formats, json.as_bytes())),
        r#"["a\nMCPFENCE-REDACTED-ticket\nb","MCPFENCE-REDACTED-ticket","xACME-12345678"]"#
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_string_stays_a_string(parts in prop::collection::vec(0..12_usize, 0..12)) {
        let pieces = ["\\", "\"", "\n", "u00", "67", "/", "é", " ", "\u{1}", "0000", &github_token(), &private_key()];
        let text: String = parts.iter().map(|&at| pieces[at]).collect();
        let formats = [OwnFormat { kind: "any".into(), regex: Regex::new("(?s-u).{3}").unwrap() }];
        for json in [quoted(&text), quoted(&quoted(&text))] {
            let inside = &json[1..json.len() - 1];
            for secrets in [find(inside.as_bytes()), find_own(&formats, inside.as_bytes())] {
                unquoted(&format!("\"{}\"", replaced(inside, secrets)));
            }
        }
    }
}
