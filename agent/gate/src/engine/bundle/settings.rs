//! The `[bundle]` section of the configuration.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use ureq::http::Uri;

use crate::signature::PublicKey;
use crate::web;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BundleSettings {
    /// Where the bundle is. Its signature is beside it, with `.minisig` added.
    pub url: Option<String>,
    /// Any one of these may sign it.
    pub keys: Vec<PublicKey>,
    /// The longest time between two polls.
    pub poll_seconds: u32,
    /// Holds a `Name: value` a line, such as the server's key.
    pub headers_file: Option<PathBuf>,
    /// The authorities that may sign the server's certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl Default for BundleSettings {
    fn default() -> Self {
        Self {
            url: None,
            keys: Vec::new(),
            poll_seconds: 60,
            headers_file: None,
            ca_file: None,
        }
    }
}

impl BundleSettings {
    /// The monitor reads these for us.
    pub fn files(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.headers_file.iter().chain(&self.ca_file).cloned())
    }

    /// Names the URL without giving it away. A query is left out, since its token gets renewed.
    pub(super) fn source(&self) -> String {
        let url = self.url.as_deref().unwrap_or_default().trim();
        hex::encode(Sha256::digest(url.split('?').next().unwrap_or_default()))
    }

    /// Also checks the section. A URL can hold a secret, so no error repeats it.
    pub(crate) fn uri(&self) -> Result<Option<Uri>> {
        let Some(url) = &self.url else {
            return Ok(None);
        };
        let uri = web::parse_url(url.trim()).filter(|uri| uri.scheme_str() == Some("https"));
        let uri = uri.context("`url` under [bundle] is not an https:// URL")?;
        ensure!(
            !self.keys.is_empty(),
            "[bundle] needs `keys`: the public keys that may sign a bundle"
        );
        ensure!(self.poll_seconds > 0, "poll_seconds must be above zero");
        Ok(Some(uri))
    }
}
