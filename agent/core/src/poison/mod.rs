//! Looks for attacks on the model in what a server says of itself. It finds careless ones only.
//!
//! Every string and key is checked. A definition over 1 MiB is itself a finding,
//! `too_long_to_check`. The attacks in `cases.jsonl` that are missed are paraphrases, French, base
//! 64 and an order in a parameter's name.

mod invisible;
mod names;
mod orders;
mod suspicion;
#[cfg(test)]
mod tests;

pub use self::names::lookalikes;
pub use self::suspicion::{Sign, Suspicion};
use crate::json::{self, Json};

/// A server's `instructions` are kept and accepted as a tool of this name.
pub const INSTRUCTIONS: &str = "(instructions)";

/// No client puts more than this before a model.
const MAX_DEFINITION_BYTES: usize = 1 << 20;

/// The first instance of each sign, in any string or key of a tool's definition.
pub fn check(tool: Json<'_>) -> Vec<Suspicion> {
    let mut rest = tool.raw().as_bytes();
    if rest.len() > MAX_DEFINITION_BYTES {
        let size = format!("{} bytes", rest.len());
        return vec![Suspicion::new(Sign::TooLongToCheck, &size)];
    }
    let name = tool.get("name").and_then(Json::as_str).unwrap_or_default();
    let mut found = Vec::from_iter(names::check(&name));
    // The strings are read in a row, since a schema may be nested to any depth.
    while let Some(start) = memchr::memchr(b'"', rest)
        && let Some(length) = json::string_len(&rest[start..])
    {
        let string = Json::parse_lenient(&rest[start..start + length]).ok();
        for suspicion in check_text(&string.and_then(Json::as_str).unwrap_or_default()) {
            if found.iter().all(|earlier| earlier.sign != suspicion.sign) {
                found.push(suspicion);
            }
        }
        rest = &rest[start + length..];
    }
    found
}

pub fn check_text(text: &str) -> Vec<Suspicion> {
    let mut found = Vec::from_iter(invisible::check(text));
    found.extend(orders::check(text));
    found
}
