//! One session's state: bytes and a judge go in, bytes for each side come out.
//!
//! [`Conversation`] judges payloads and pairs replies on any transport. [`StdioSession`] frames
//! it in lines, and [`EventReader`] in server-sent events. A [`Trial`] comes before a stdio session
//! whose process is not known to be a server.

mod admit;
mod audience;
mod conversation;
mod events;
mod introduce;
mod origin;
mod redactor;
mod refused;
mod replies;
mod screen;
mod server_requests;
mod stdio;
#[cfg(test)]
mod tests;
mod trial;

pub use admit::{Admission, Forward};
pub use audience::Outlet;
pub use conversation::Conversation;
pub use events::{EventReader, FirstEvent, first_event};
pub use origin::Origin;
pub use refused::RefusedPayload;
pub use replies::ReplyReader;
pub use stdio::{BOUNDARY_PATIENCE, Outbox, StdioSession};
pub use trial::{Standing, Trial};

pub use crate::wire::Limits;
