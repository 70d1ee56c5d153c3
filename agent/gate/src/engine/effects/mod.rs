//! Charges what the kernel sees a server do to the call that was open then.
//!
//! If another call was open too, the record is `uncertain`, and if that was another user's, the
//! effect is charged to neither. What happens between calls has one record a minute at most.

pub(super) mod calls;
pub(super) mod collect;
mod gathered;
mod weigh;
