//! Requests from web pages. Only the server knows which origins it serves, and with what headers.
//!
//! So under an enforced policy, the first call from each `Origin` is preceded by the same head with
//! a `notifications/cancelled` for a request that does not exist. If the server refuses or
//! redirects that, the client gets that response, and no limit or approval is used. Otherwise its
//! CORS headers are put on later denials. A listener remembers 32 origins.

use std::collections::VecDeque;

use hyper::HeaderMap;
use hyper::header::{HeaderValue, VARY};
use parking_lot::Mutex;

const MAX_ORIGINS: usize = 32;

/// The routes and origins that a server has served, with its CORS headers. The latest come first.
#[derive(Default)]
pub struct KnownOrigins(Mutex<VecDeque<(u64, HeaderValue, HeaderMap)>>);

impl KnownOrigins {
    pub fn cors(&self, route: u64, origin: &HeaderValue) -> Option<HeaderMap> {
        let known = self.0.lock();
        let (.., cors) = known.iter().find(|it| it.0 == route && it.1 == origin)?;
        Some(cors.clone())
    }

    pub fn note(&self, route: u64, origin: HeaderValue, response: &HeaderMap) {
        let mut cors = HeaderMap::new();
        for (name, value) in response {
            if name == VARY || name.as_str().starts_with("access-control-") {
                cors.append(name, value.clone());
            }
        }
        let mut known = self.0.lock();
        known.retain(|it| it.0 != route || it.1 != origin);
        known.push_front((route, origin, cors));
        known.truncate(MAX_ORIGINS);
    }
}
