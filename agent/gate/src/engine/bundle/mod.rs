//! Signed policy bundles, which a host fetches and loads beside its own files.

mod download;
pub(super) mod format;
pub(super) mod poll;
pub(super) mod settings;
pub(super) mod stored;
