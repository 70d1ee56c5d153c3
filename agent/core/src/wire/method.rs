//! The client methods that we act on.

use crate::judge::CallKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Call(CallKind),
    /// Subscribes to any number of resources, from 2026-07-28 on.
    Listen,
    ListTools,
    Hello,
    Cancel,
}

const METHODS: [(&str, Method); 9] = [
    ("tools/call", Method::Call(CallKind::Tool)),
    ("prompts/get", Method::Call(CallKind::Prompt)),
    ("resources/read", Method::Call(CallKind::Resource)),
    ("resources/subscribe", Method::Call(CallKind::Resource)),
    ("subscriptions/listen", Method::Listen),
    ("tools/list", Method::ListTools),
    ("initialize", Method::Hello),
    ("server/discover", Method::Hello),
    ("notifications/cancelled", Method::Cancel),
];

impl Method {
    pub(super) fn named(name: &str) -> Option<Self> {
        let (_, method) = METHODS.iter().find(|(known, _)| *known == name)?;
        Some(*method)
    }

    /// The governed method that a lax dispatcher would take `name` for: one that trims, folds
    /// case, stops at a NUL or maps names to functions such as `tools_call`.
    pub(super) fn resembling(name: &str) -> Option<&'static str> {
        let governed = METHODS
            .iter()
            .filter(|(_, method)| !matches!(method, Self::Hello | Self::Cancel));
        governed
            .map(|(known, _)| *known)
            .find(|known| letters(known).eq(letters(name)))
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    crate::json::folded(name).filter(|character| character.is_alphanumeric())
}
