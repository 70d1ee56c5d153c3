//! What is read of a tool once its class is known.

use super::schema::Argument;

/// A definition, cut into words.
pub(super) struct Wording<'a> {
    pub name: &'a [&'a str],
    /// The sentence of the description that says what the tool does.
    pub opening: &'a [&'a str],
    pub arguments: &'a [Argument<'a>],
}
