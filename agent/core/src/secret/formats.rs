//! The formats of secrets. The trail masks whatever has one's shape, since that costs little. Traffic
//! is changed only for what also has its length, passes its check and is no example.

use std::ops::RangeInclusive;

use memchr::memmem;

/// Room for an RSA key of 16,384 bits.
pub(crate) const MAX_SECRET_BYTES: usize = 16 << 10;

pub(super) struct Format {
    pub kind: &'static str,
    /// Each match of `shape` begins with one of these.
    pub starts: &'static [&'static str],
    /// A regex. The secret is its one group, or else all of it.
    pub shape: &'static str,
    pub lengths: RangeInclusive<usize>,
    pub check: fn(&[u8]) -> bool,
}

const fn format(
    kind: &'static str,
    starts: &'static [&'static str],
    shape: &'static str,
    lengths: RangeInclusive<usize>,
    check: fn(&[u8]) -> bool,
) -> Format {
    Format {
        kind,
        starts,
        shape,
        lengths,
        check,
    }
}

/// It is read as JSON has it, so it ends with its string. A diff may put a sign before each line.
const PRIVATE_KEY: &str = concat!(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:",
    r"(?:-{0,4}(?:[^\x22\\-]|\\[^\x22]))*-{5,6}END [A-Z0-9 ]+-----",
    r"|(?:(?:\\+[nr]| )+-?[A-Za-z0-9+/=]{40,})+)"
);

/// Where two starts overlap, the longer comes first.
#[rustfmt::skip]
pub(super) static FORMATS: [Format; 33] = [
    format("private-key", &["-----BEGIN "], PRIVATE_KEY, 90..=MAX_SECRET_BYTES, has_key_material),
    format("age-key", &["AGE-SECRET-KEY-1"], r"AGE-SECRET-KEY-1[0-9A-Z]{20,}", 74..=74, looks_random),
    format("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"gh[pousr]_[A-Za-z0-9]{20,}", 40..=80, has_checksum),
    format("github-token", &["github_pat_"], r"github_pat_\w{20,}", 93..=93, looks_random),
    format("gitlab-token", &["glpat-", "glrt-", "gldt-", "glptt-", "gloas-"], r"gl(?:pat|rt|dt|ptt|oas)-[\w.-]{15,}[\w-]", 25..=400, looks_random),
    format("aws-key-id", &["AKIA", "ASIA", "ABIA", "ACCA"], r"\b(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}", 20..=20, is_aws_key_id),
    format("aws-secret-key", &["ret_access_key", "RET_ACCESS_KEY", "retAccessKey"], r"(?i:ret_?access_?key)[\\\x22' ]*[=:][\\\x22' ]*([A-Za-z0-9+/]{40,})", 40..=40, looks_random),
    format("azure-key", &["AccountKey="], r"AccountKey=([A-Za-z0-9+/]{86}==)", 88..=88, looks_random),
    format("google-key", &["AIza"], r"AIza[\w-]{30,}", 39..=39, looks_random),
    format("google-token", &["ya29."], r"\bya29\.[\w.-]{19,}[\w-]", 100..=2048, looks_random),
    format("google-client-secret", &["GOCSPX-"], r"GOCSPX-[\w-]{20,}", 35..=35, looks_random),
    format("slack-token", &["xox", "xapp-"], r"\b(?:xox[a-z]|xapp)-[A-Za-z0-9-]{10,}", 50..=255, looks_random),
    format("slack-webhook", &["hooks.slack.com/"], r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]+)", 43..=100, looks_random),
    format("discord-webhook", &["discord.com/", "discordapp.com/"], r"discord(?:app)?\.com/api/webhooks/([\w/-]+)", 80..=100, looks_random),
    format("anthropic-key", &["sk-ant-"], r"\bsk-ant-[\w-]{20,}", 100..=130, looks_random),
    format("openrouter-key", &["sk-or-v1-"], r"\bsk-or-v1-[0-9a-f]{64}", 73..=73, looks_random),
    format("openai-key", &["sk-"], r"\bsk-[\w-]{20,}", 51..=200, is_openai_key),
    format("stripe-key", &["sk_live_", "rk_live_"], r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{10,}", 32..=255, looks_random),
    format("webhook-secret", &["whsec_"], r"\bwhsec_[A-Za-z0-9]{24,}", 38..=70, looks_random),
    format("sendgrid-key", &["SG."], r"\bSG\.[\w-]{16,}\.[\w-]{16,}", 69..=69, looks_random),
    format("npm-token", &["npm_"], r"\bnpm_[A-Za-z0-9]{24,}", 40..=40, has_checksum),
    format("pypi-token", &["pypi-AgE"], r"\bpypi-AgE[\w-]{20,}", 100..=1000, looks_random),
    format("docker-token", &["dckr_pat_"], r"\bdckr_pat_[\w-]{20,}", 36..=36, looks_random),
    format("huggingface-token", &["hf_"], r"\bhf_[A-Za-z0-9]{24,}", 37..=37, looks_random),
    format("vault-token", &["hvs.", "hvb.", "hvr."], r"\bhv[sbr]\.[\w-]{20,}", 28..=1000, looks_random),
    format("digitalocean-token", &["dop_v1_"], r"\bdop_v1_[A-Za-z0-9]{24,}", 71..=71, looks_random),
    format("shopify-token", &["shpat_"], r"\bshpat_[A-Za-z0-9]{24,}", 38..=38, looks_random),
    format("linear-key", &["lin_api_"], r"\blin_api_[A-Za-z0-9]{24,}", 48..=48, looks_random),
    format("notion-token", &["ntn_"], r"\bntn_[A-Za-z0-9]{24,}", 50..=50, looks_random),
    format("supabase-token", &["sbp_"], r"\bsbp_[A-Za-z0-9]{24,}", 44..=44, looks_random),
    format("groq-key", &["gsk_"], r"\bgsk_[A-Za-z0-9]{24,}", 56..=56, looks_random),
    format("jwt", &["eyJ"], r"\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?", 80..=MAX_SECRET_BYTES, is_signed_token),
    format("url-password", &["://"], r"://[\w.%+~-]*:([\w.%+~!*=@^-]+)@[A-Za-z0-9]", 10..=256, is_chosen_password),
];

/// What documentation puts in a key's place, and the keys that jwt.io and Azure's emulator publish.
const EXAMPLES: [&str; 12] = [
    "example",
    "xxxxx",
    "00000",
    "aaaaaaa",
    "123456",
    "abcdef",
    "password",
    "secret1",
    "your-",
    "your_",
    "sflkxwrjsm",
    "eby8vdm02x",
];

fn looks_random(secret: &[u8]) -> bool {
    let folded = secret.to_ascii_lowercase();
    // A token that holds binary fields has runs of `A` or `0` at its start.
    let end = &folded[folded.len().saturating_sub(88)..];
    let mut distinct = end.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    distinct.len() >= 8
        && EXAMPLES
            .iter()
            .all(|word| memmem::find(end, word.as_bytes()).is_none())
}

/// GitHub's and npm's end in the CRC-32 of what follows the prefix, as six digits of base 62.
fn has_checksum(token: &[u8]) -> bool {
    let (random, written) = token[4..].split_at(token.len() - 10);
    matches!(token.len(), 40 | 80) && written == checksum(random) && looks_random(token)
}

pub(super) fn checksum(random: &[u8]) -> [u8; 6] {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let mut sum = crc32fast::hash(random) as usize;
    let mut digits = [0; 6];
    for digit in digits.iter_mut().rev() {
        *digit = DIGITS[sum % DIGITS.len()];
        sum /= DIGITS.len();
    }
    digits
}

/// It is in base 32.
fn is_aws_key_id(id: &[u8]) -> bool {
    id.iter().all(|byte| !b"0189".contains(byte)) && looks_random(id)
}

/// Each holds the maker's name in base 64.
fn is_openai_key(key: &[u8]) -> bool {
    memmem::find(key, b"T3BlbkFJ").is_some() && looks_random(key)
}

fn is_signed_token(token: &[u8]) -> bool {
    let parts: Vec<_> = token.split(|&byte| byte == b'.').collect();
    matches!(parts[..], [_, claims, signature]
        if claims.starts_with(b"ey") && signature.len() >= 43 && looks_random(signature))
}

/// Code that reads or writes a key has its first and last lines, and none between.
fn has_key_material(key: &[u8]) -> bool {
    let mut runs = key.split(|&byte| !is_base64(byte));
    runs.any(|run| run.len() >= 60)
}

/// Documentation has words there, in one case and mostly with no digit.
fn is_chosen_password(password: &[u8]) -> bool {
    let has_digit = password.iter().any(u8::is_ascii_digit);
    let is_mixed =
        password.iter().any(u8::is_ascii_uppercase) && password.iter().any(u8::is_ascii_lowercase);
    let names_itself = memmem::find(&password.to_ascii_lowercase(), b"pass").is_some();
    has_digit && (is_mixed || password.len() >= 20) && !names_itself && looks_random(password)
}

pub(super) fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}
