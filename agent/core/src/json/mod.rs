//! Strict JSON, read in place.
