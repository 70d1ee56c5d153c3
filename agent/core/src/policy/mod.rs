//! The policy language.

mod diagnostic;
mod standing;

pub use diagnostic::{Diagnostic, Severity};
pub use standing::{Standing, ToolVerdict};
