//! What the tests of one condition share while it is judged.

use super::facts::Facts;
use super::truth::{Quantifier, Truth};

pub(super) const WRONG_TYPE: &str = "the value is of the wrong type";

/// One condition being judged.
pub(in crate::policy) struct Context<'f> {
    pub over: Quantifier,
    pub facts: &'f mut dyn Facts,
    /// The values are a resource's URI.
    pub is_uri: bool,
    /// Values are compared as Intercept compares them.
    pub(super) is_intercept: bool,
    /// Why a value was unknown. It never quotes the value, which a record may not keep.
    pub doubt: Option<&'static str>,
}

impl<'f> Context<'f> {
    pub fn new(over: Quantifier, facts: &'f mut dyn Facts) -> Self {
        Self {
            over,
            facts,
            is_uri: false,
            is_intercept: false,
            doubt: None,
        }
    }

    pub(super) fn unknown(&mut self, why: &'static str) -> Truth {
        self.doubt = Some(why);
        Truth::Unknown
    }

    /// What is excepted from the allowed is forbidden, and the other way round.
    pub(super) fn except(
        &mut self,
        truth: Truth,
        is_excepted: impl FnOnce(&mut Self) -> Truth,
    ) -> Truth {
        if truth == Truth::False {
            return truth;
        }
        let over = self.over;
        self.over = over.opposite();
        let excepted = is_excepted(self);
        self.over = over;
        truth.min(excepted.negated_if(true))
    }
}
