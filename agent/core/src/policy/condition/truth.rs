//! Logic with three values: true, false and unknown.

use strum::IntoStaticStr;

/// In this order, AND is the minimum and OR is the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(in crate::policy) enum Truth {
    False,
    Unknown,
    True,
}

impl Truth {
    pub(super) fn negated_if(self, negated: bool) -> Self {
        match self {
            Self::True if negated => Self::False,
            Self::False if negated => Self::True,
            same => same,
        }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl From<bool> for Truth {
    fn from(truth: bool) -> Self {
        if truth { Self::True } else { Self::False }
    }
}

/// How several values make one answer. Each kind of rule takes the one that is stricter for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::policy) enum Quantifier {
    All,
    Any,
}

impl Quantifier {
    /// The answer that no further value can change.
    pub(super) fn decisive(self) -> Truth {
        (self == Self::Any).into()
    }

    pub(super) fn opposite(self) -> Self {
        match self {
            Self::All => Self::Any,
            Self::Any => Self::All,
        }
    }

    pub fn over(self, truths: impl IntoIterator<Item = Truth>) -> Truth {
        let mut answer = (self == Self::All).into();
        for truth in truths {
            if truth == self.decisive() {
                return truth;
            } else if truth == Truth::Unknown {
                answer = truth;
            }
        }
        answer
    }
}
