//! Ties a reply to the request that it came in answer to.

use serde::{Deserialize, Serialize};

/// The HTTP request that carried a message. Requests on different connections may share an id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin(pub u64);
