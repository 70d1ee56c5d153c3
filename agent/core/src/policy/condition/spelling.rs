//! Texts that differ, and that a server may take for the same name or URL.

use std::borrow::Cow;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Context, Quantifier, Truth};

pub(super) const RESPELT: &str =
    "servers may normalise the value to another, so write it with no `..`, escape or lookalike";

/// Unicode's form C, in which names that mean the same are equal.
pub(super) fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return Cow::Borrowed(text);
    }
    ComposingNormalizerBorrowed::new_nfc().normalize(text)
}

/// What is left of a URL after every normalisation that we know of. `None` for other text.
pub(super) fn canonical_url(text: &str, is_uri: bool) -> Option<String> {
    let parsed = url(text, is_uri)?;
    let again = Url::parse(&decoded(parsed.as_str())).unwrap_or(parsed);
    Some(composed(&decoded(again.as_str())).into_owned())
}

/// Searches a text as it is written, and as servers may normalise it. Unknown if these differ.
/// `is_decomposed` tells in which Unicode form the rule is written.
pub(super) fn search(
    text: &str,
    is_decomposed: bool,
    context: &mut Context<'_>,
    finds: impl Fn(&str) -> bool,
) -> Truth {
    let written = finds(text);
    if Truth::from(written) == context.over.decisive() {
        return written.into();
    }
    let mut agree = match in_form(text, is_decomposed) {
        Cow::Owned(other) => finds(&other) == written,
        Cow::Borrowed(_) => true,
    };
    let is_prose = !context.is_uri && text.contains(' ');
    for url in normalised(text, context) {
        // In an argument, `%20` is no blank to a rule, and a blank is no `%20`.
        let plain = if context.is_uri || is_prose {
            decoded(url.as_str())
        } else {
            with_letters_decoded(url.as_str()).into()
        };
        let found = (!is_prose && finds(url.as_str())) || finds(&in_form(&plain, is_decomposed));
        agree &= found == written;
    }
    if agree {
        written.into()
    } else {
        context.unknown(RESPELT)
    }
}

fn in_form(text: &str, is_decomposed: bool) -> Cow<'_, str> {
    if is_decomposed {
        DecomposingNormalizerBorrowed::new_nfd().normalize(text)
    } else {
        composed(text)
    }
}

/// The URL as the TypeScript SDK parses it, and as it ends up where escapes are decoded first.
fn normalised(text: &str, context: &Context<'_>) -> Vec<Url> {
    let Some(parsed) = url(text, context.is_uri) else {
        return Vec::new();
    };
    // Parsers drop tabs and line ends, even between two dots.
    let plain = decoded(text).replace(['\t', '\r', '\n'], "");
    if plain.contains("..") {
        std::iter::once(parsed).chain(Url::parse(&plain)).collect()
    } else if context.over == Quantifier::Any {
        vec![parsed]
    } else {
        // Without `..` it stays within whatever `require` found it in.
        Vec::new()
    }
}

/// A commit message such as `fix: typo` parses as a URL, and is one only as a resource's name.
fn url(text: &str, is_uri: bool) -> Option<Url> {
    memchr::memchr(b':', text.as_bytes())?;
    let url = Url::parse(text).ok()?;
    if is_uri || url.has_authority() {
        Some(url)
    } else {
        None
    }
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// Leaves blanks and punctuation escaped, except what paths are made of.
fn with_letters_decoded(url: &str) -> String {
    let mut parts = url.split('%');
    let mut escaped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let byte = part
            .get(..2)
            .and_then(|hex| u8::from_str_radix(hex, 16).ok());
        let stays = byte.is_some_and(|byte| {
            byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"-._~/".contains(&byte)
        });
        escaped.extend([if stays { "%25" } else { "%" }, part]);
    }
    decoded(&escaped).into_owned()
}
