//! The `[export]` section of the configuration.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use ureq::http::Uri;

use crate::web;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExportSettings {
    /// Where OTLP/HTTP logs go. With no path, `/v1/logs` is added.
    pub otlp_url: Option<String>,
    /// Holds a `Name: value` a line, such as the endpoint's key.
    pub headers_file: Option<PathBuf>,
    /// The authorities that may sign the endpoint's certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl ExportSettings {
    /// The monitor reads these for us.
    pub fn files(&self) -> Vec<PathBuf> {
        self.headers_file
            .iter()
            .chain(&self.ca_file)
            .cloned()
            .collect()
    }

    /// A URL can hold a secret, so the error does not repeat it.
    pub(crate) fn uri(&self) -> Result<Option<Uri>> {
        let Some(url) = &self.otlp_url else {
            return Ok(None);
        };
        let uri = web::parse_url(url.trim());
        let mut parts = uri
            .context("otlp_url is not an http:// or https:// URL")?
            .into_parts();
        if let Some(bare) = parts.path_and_query.take_if(|it| it.path() == "/") {
            let query = bare.as_str().trim_start_matches('/');
            parts.path_and_query = Some(format!("/v1/logs{query}").parse()?);
        }
        Ok(Some(Uri::from_parts(parts)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(url: &str) -> Result<String> {
        let settings = ExportSettings {
            otlp_url: Some(url.into()),
            ..ExportSettings::default()
        };
        Ok(settings.uri()?.unwrap().to_string())
    }

    #[test]
    fn only_a_url_with_no_path_gets_the_standard_one() {
        for (url, expected) in [
            ("http://a:4318", "http://a:4318/v1/logs"),
            ("https://a/ ", "https://a/v1/logs"),
            ("https://a?key=1", "https://a/v1/logs?key=1"),
            ("https://a/otlp/logs", "https://a/otlp/logs"),
        ] {
            assert_eq!(uri(url).unwrap(), expected);
        }
        assert!(uri("a:4318").unwrap_err().to_string().contains("https://"));
    }
}
