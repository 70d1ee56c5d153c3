//! Charges what the kernel sees a server do to the call that was open then.

pub(super) mod calls;
pub(super) mod collect;
mod gathered;
mod weigh;
