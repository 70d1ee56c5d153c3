//! The last good bundle, kept in the state directory.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use mcpfence_core::policy::{self, Policy};
use serde::{Deserialize, Serialize};

use super::format::{BUNDLE_REALM, Bundle};
use crate::engine::store::{replace, state_log};
use crate::signature::{self, PublicKey};

const FILE: &str = "last-good-bundle.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredBundle {
    version: u32,
    /// The highest serial that each key has signed. They are kept apart, so that removing a stolen
    /// key from the settings also removes whatever serial its thief chose.
    serials: BTreeMap<String, u64>,
    pub key: PublicKey,
    signature: String,
    pub text: String,
}

impl StoredBundle {
    pub(super) fn new(key: PublicKey, serial: u64, text: String, signature: String) -> Self {
        Self {
            version: 1,
            serials: BTreeMap::from([(key.clone().into(), serial)]),
            key,
            signature,
            text,
        }
    }

    pub(super) fn keep_serials_of(&mut self, earlier: &Self) {
        for (key, serial) in &earlier.serials {
            self.serials.entry(key.clone()).or_insert(*serial);
        }
    }

    pub(super) fn highest_serial(&self, trusted: &[PublicKey]) -> Option<u64> {
        let keys = trusted.iter().cloned().map(String::from);
        keys.filter_map(|key| self.serials.get(&key).copied()).max()
    }

    /// With what it holds. `None` if there is no copy.
    pub(crate) fn read(directory: &Path) -> Result<Option<(Self, Bundle, Policy)>> {
        let path = directory.join(FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Self::open(&path, bytes)
                .with_context(|| format!("cannot use {}", path.display()))
                .map(Some),
        }
    }

    fn open(path: &Path, bytes: io::Result<Vec<u8>>) -> Result<(Self, Bundle, Policy)> {
        let stored: Self = serde_json::from_slice(&bytes?)?;
        state_log::check_version(path, stored.version)?;
        signature::verify(&[&stored.key], stored.text.as_bytes(), &stored.signature)?;
        let bundle = Bundle::parse(stored.text.as_bytes())?;
        let policy = policy::load_in(BUNDLE_REALM, &bundle.sources()).policy;
        Ok((stored, bundle, policy.context("its policy does not load")?))
    }

    pub(super) fn write(&self, directory: &Path) -> io::Result<()> {
        replace::file(&directory.join(FILE), &serde_json::to_vec(self)?)
    }

    pub(super) fn remove(directory: &Path) {
        // Most hosts never had one.
        let _ = fs::remove_file(directory.join(FILE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_version_1_opens_whole() {
        let directory = tempfile::tempdir().unwrap();
        let copy = include_str!("last-good-bundle-v1.json");
        fs::write(directory.path().join(FILE), copy).unwrap();
        let (stored, bundle, policy) = StoredBundle::read(directory.path()).unwrap().unwrap();
        assert_eq!(
            stored.highest_serial(std::slice::from_ref(&stored.key)),
            Some(7)
        );
        assert_eq!(bundle.accepted.len(), 1);
        assert_eq!(policy.files()[0].name(), "base");
    }
}
