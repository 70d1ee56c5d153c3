//! The HTTP listeners and connections that the gate has been offered, and what it may do with them.
//!
//! 1. A kernel program keeps a table of the listeners in the scope. An entry goes when its socket
//!    stops listening, so the next program on that port starts afresh.
//! 2. The read hook looks at the first 8 KiB of a request that reaches a listener directly, and
//!    holds the server if it shows one of the signs below.
//! 3. We take that connection. The gate judges the request, and relays it over a new connection.
//! 4. Once the server answers in MCP, an `sk_lookup` program sends all new connections to us. Older
//!    ones are taken one by one, at their next POST.
//! 5. A `getpeername` hook shows the server the real client's address and port.
//!
//! A POST has a sign if `Accept` names both `application/json` and `text/event-stream`, a header
//! starts with `Mcp-`, the query has a `sessionId` or `session_id`, or an MCP method is in the
//! first 256 bytes of a body in the same read. A JSON body with no trace of JSON-RPC outweighs the
//! headers. A GET has one if it accepts `text/event-stream`, and its path ends in `/sse` or
//! contains `/mcp`.
//!
//! If another server shows a sign by chance, that connection is relayed unchanged, and a route that
//! answers with 200 is not held again. A listener that is steered because its server could not be
//! held is let go after a minute, unless it has answered in MCP.

mod connections;
mod forwarded;
mod landing;
mod listeners;
mod steering;

pub(crate) use steering::Http;
