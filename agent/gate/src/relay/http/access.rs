//! What a request and its response show of a server's authentication. No value is kept.

use hyper::header::{AUTHORIZATION, COOKIE, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use mcpfence_core::judge::{HttpAccess, HttpAuth};
use mcpfence_core::record::mask::is_secret_name;
use memchr::memmem;

pub(super) fn has_credential(head: &Parts) -> bool {
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let mut parameters = query.map(|(name, _)| name);
    let mut headers = head.headers.keys().map(|name| name.as_str());
    head.headers.contains_key(AUTHORIZATION)
        || head.headers.contains_key(COOKIE)
        || headers.any(|name| name.starts_with("x-") && names_credential(name))
        || head.headers.contains_key("api-key")
        || parameters.any(|name| names_credential(&name))
}

fn names_credential(name: &str) -> bool {
    name.ends_with("key") || is_secret_name(name)
}

/// `None` if the response shows nothing.
pub(super) fn shown_by<B>(had_credential: bool, response: &Response<B>) -> Option<HttpAccess> {
    let was_refused = response.status() == StatusCode::UNAUTHORIZED;
    let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).into_iter();
    let auth = if !was_refused && !response.status().is_success() {
        return None;
    } else if challenges.any(|it| memmem::find(it.as_bytes(), b"resource_metadata").is_some()) {
        HttpAuth::OAuth
    } else if was_refused || had_credential {
        HttpAuth::Token
    } else {
        HttpAuth::Open
    };
    Some(HttpAccess {
        auth,
        was_refused,
        beyond_loopback: None,
    })
}
