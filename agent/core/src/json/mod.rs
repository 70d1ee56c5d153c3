//! JSON that is checked once and then read in place.
//!
//! A tree would cost memory for each element, round large numbers and reject lone surrogates.
//! A relay can afford none of those.

mod canonical;
mod scan;
mod string;
#[cfg(test)]
mod tests;
mod validate;
mod value;

pub(crate) use scan::{is_blank, string_len};
pub(crate) use string::folded;
pub use string::{is_case_variant, quote};
pub use validate::{JsonError, MAX_DEPTH};
pub use value::{Entries, Items, Json, Kind};
