//! System calls, and the home of unsafe.

#[allow(unsafe_code)]
pub mod peer;
