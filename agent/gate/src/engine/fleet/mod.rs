//! The fleet store: a Valkey or Redis that many hosts share, for limits and approvals.

mod connection;
mod sentinels;
pub(super) mod store;
