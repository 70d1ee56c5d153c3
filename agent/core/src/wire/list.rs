//! Takes hidden tools out of a `tools/list` result and leaves the rest as written.
//!
//! `cacheScope` becomes `private` on every page, since all pages of a list must have one scope. On
//! a page that lost a tool, `ttlMs` is capped at a minute.

use std::borrow::Cow;

use crate::json::{Json, Kind};

/// A filtered list is only true of one user under one policy, so it may not be cached for long.
const MAX_TTL_MS: u32 = 60_000;
/// Those of a list's result that are read or changed.
const KEYS: [&str; 4] = ["tools", "cacheScope", "ttlMs", "_meta"];
const PRIVATE: &str = r#""private""#;

/// The reply without the tools that `keep` rejects, or `None` if it keeps them all.
pub fn filter_tools(reply: Json<'_>, keep: &mut impl FnMut(Json<'_>) -> bool) -> Option<String> {
    let edits = ListResult::of(reply).edits_to_hide_tools(keep)?;
    Some(replace_values(reply.raw(), &edits))
}

/// The members of a reply's result. Each search would read through all the tools again, so they are
/// found once.
pub(crate) struct ListResult<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> ListResult<'a> {
    pub(crate) fn of(reply: Json<'a>) -> Self {
        // Clients differ on which of two equal keys counts, so each is treated.
        let results = reply.entries().filter(|(key, _)| key == "result");
        let members = results.flat_map(|(_, result)| result.entries());
        Self(members.filter(|(key, _)| KEYS.contains(&&**key)).collect())
    }

    /// The last, if the key is repeated.
    pub(crate) fn get(&self, key: &str) -> Option<Json<'a>> {
        let found = self.0.iter().rfind(|(name, _)| name == key);
        found.map(|(_, value)| *value)
    }

    /// The edits that take out the tools that `keep` rejects, or `None` if it keeps them all.
    pub(crate) fn edits_to_hide_tools(
        &self,
        keep: &mut impl FnMut(Json<'_>) -> bool,
    ) -> Option<Vec<(Json<'a>, String)>> {
        let mut edits = Vec::new();
        let mut hid_any = false;
        for (key, value) in &self.0 {
            match &**key {
                "tools" if value.kind() == Kind::Array => {
                    let mut kept = String::from("[");
                    for tool in value.items() {
                        if keep(tool) {
                            kept.extend([if kept == "[" { "" } else { "," }, tool.raw()]);
                        } else {
                            hid_any = true;
                        }
                    }
                    kept.push(']');
                    edits.push((*value, kept));
                }
                "cacheScope" => edits.push((*value, PRIVATE.to_owned())),
                "ttlMs"
                    if value
                        .raw()
                        .parse()
                        .is_ok_and(|ttl: f64| ttl > MAX_TTL_MS.into()) =>
                {
                    edits.push((*value, MAX_TTL_MS.to_string()));
                }
                _ => {}
            }
        }
        if hid_any { Some(edits) } else { None }
    }

    /// The edit that makes `cacheScope` private, or `None` if it has no other. All pages of a list
    /// must have one scope, and a page with nothing to hide cannot tell whether the next has something.
    pub(crate) fn edit_to_make_private(&self) -> Option<(Json<'a>, String)> {
        let scope = self.get("cacheScope")?;
        if scope.raw() == PRIVATE {
            return None;
        }
        Some((scope, PRIVATE.to_owned()))
    }
}

/// `edits` name values that lie within `text`, in their order there.
pub fn replace_values(text: &str, edits: &[(Json<'_>, String)]) -> String {
    let mut edited = String::with_capacity(text.len());
    let mut copied = 0;
    for (old, new) in edits {
        let start = old
            .raw()
            .as_ptr()
            .addr()
            .saturating_sub(text.as_ptr().addr());
        edited.extend([text.get(copied..start).unwrap_or_default(), new]);
        copied = start + old.raw().len();
    }
    edited + text.get(copied..).unwrap_or_default()
}
