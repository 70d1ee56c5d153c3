//! The HTTP listeners and connections that the gate has been offered, and what it may do with them.

mod connections;
mod forwarded;
mod landing;
mod listeners;
mod steering;

pub(crate) use steering::Http;
