//! Calls that wait for a person's approval.

pub(super) mod approver;
pub(super) mod ask;
pub(super) mod digest;
pub(super) mod remote;
pub(super) mod requests;
mod review;
pub(super) mod webhook;
