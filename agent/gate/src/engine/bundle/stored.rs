//! The last good bundle, kept in the state directory.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use mcpfence_core::policy::{self, Policy};
use serde::{Deserialize, Serialize};

use super::format::{BUNDLE_REALM, Bundle};
use super::settings::BundleSettings;
use crate::engine::store::{replace, state_log};
use crate::signature::{self, PublicKey};

pub(super) const FILE: &str = "last-good-bundle.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredBundle {
    version: u32,
    /// See [`super::settings::BundleSettings::source`].
    source: String,
    /// By source, the highest serial that each key has signed. Keys are kept apart, so that
    /// removing a stolen one from the settings also removes whatever serial its thief chose.
    serials: BTreeMap<String, BTreeMap<String, u64>>,
    pub key: PublicKey,
    signature: String,
    pub text: String,
}

impl StoredBundle {
    pub(super) fn new(
        source: String,
        key: PublicKey,
        serial: u64,
        text: String,
        signature: String,
    ) -> Self {
        let serials = BTreeMap::from([(key.clone().into(), serial)]);
        Self {
            version: 1,
            serials: BTreeMap::from([(source.clone(), serials)]),
            source,
            key,
            signature,
            text,
        }
    }

    pub(super) fn keep_serials_of(&mut self, earlier: &Self) {
        for (source, serials) in &earlier.serials {
            let own = self.serials.entry(source.clone()).or_default();
            for (key, serial) in serials {
                own.entry(key.clone()).or_insert(*serial);
            }
        }
    }

    pub(super) fn highest_serial(&self, settings: &BundleSettings) -> Option<u64> {
        let serials = self.serials.get(&settings.source())?;
        let keys = settings.keys.iter().cloned().map(String::from);
        keys.filter_map(|key| serials.get(&key).copied()).max()
    }

    /// Whether these settings would have fetched and taken it.
    pub(super) fn is_asked_for_by(&self, settings: &BundleSettings) -> bool {
        self.source == settings.source() && settings.keys.contains(&self.key)
    }

    /// `None` if there is no copy.
    pub(crate) fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE);
        let stored: Self = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        state_log::check_version(&path, stored.version)?;
        Ok(Some(stored))
    }

    /// Its signature also shows whether the copy is damaged.
    pub(crate) fn open(&self) -> Result<(Bundle, Policy)> {
        signature::verify(&[&self.key], self.text.as_bytes(), &self.signature)?;
        let bundle = Bundle::parse(self.text.as_bytes())?;
        let policy = policy::load_in(BUNDLE_REALM, &bundle.sources()).policy;
        Ok((bundle, policy.context("its policy does not load")?))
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
        let stored = StoredBundle::read(directory.path()).unwrap().unwrap();
        let settings = BundleSettings {
            url: Some("https://example.org/policy.bundle?token=1".into()),
            keys: vec![stored.key.clone()],
            ..BundleSettings::default()
        };
        assert_eq!(stored.highest_serial(&settings), Some(7));
        let (bundle, policy) = stored.open().unwrap();
        assert_eq!(bundle.accepted.len(), 1);
        assert_eq!(policy.files()[0].name(), "base");
    }
}
