//! Has the kernel hold each server to the `confine` of its policy.

mod apply;
pub(super) mod names;
pub(super) mod plan;
pub(super) mod state;
mod surroundings;
pub(super) mod view;
