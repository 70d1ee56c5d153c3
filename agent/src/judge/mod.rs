//! Applies the policy and keeps its state.
