//! The logic of mcpfence that needs no I/O and no clock: bytes and time go in, actions come out.

#![forbid(unsafe_code)]

pub mod code;
pub mod confine;
pub mod histogram;
pub mod identity;
pub mod json;
pub mod judge;
pub mod lexical;
pub mod naming;
pub mod poison;
pub mod policy;
pub mod profile;
pub mod record;
pub mod risk;
pub mod secret;
pub mod session;
pub mod text;
pub mod wire;
