//! Fetches a bundle and its signature.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH};
use ureq::http::{HeaderValue, Response, StatusCode, Uri};

use super::format::MAX_BUNDLE_BYTES;
use super::settings::BundleSettings;
use crate::monitor::MonitorClient;
use crate::signature::MAX_SIGNATURE_BYTES;
use crate::web::{self, Headers};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: u32 = 5;

/// Nothing in it has been checked.
pub(super) struct Download {
    pub bundle: String,
    pub signature: String,
    pub etag: Option<HeaderValue>,
}

pub(super) struct BundleServer {
    bundle: Uri,
    signature: Uri,
    headers: Headers,
    agent: ureq::Agent,
}

impl BundleServer {
    pub(super) fn new(
        uri: &Uri,
        settings: &BundleSettings,
        monitor: &MonitorClient,
    ) -> Result<Self> {
        let authorities = web::read_authorities(settings.ca_file.as_deref(), monitor)?;
        Ok(Self {
            bundle: uri.clone(),
            signature: signature_uri(uri)?,
            headers: Headers::read(settings.headers_file.as_deref(), monitor)?,
            agent: web::agent(uri, authorities, TIMEOUT),
        })
    }

    /// `None` if the bundle still has this ETag.
    pub(super) fn download(&self, known: Option<&HeaderValue>) -> Result<Option<Download>> {
        let response = self.get(&self.bundle, known).context("cannot fetch it")?;
        if known.is_some() && response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let etag = response.headers().get(ETAG).cloned();
        let bundle = text_of(response, MAX_BUNDLE_BYTES).context("cannot fetch it")?;
        let signature = self
            .get(&self.signature, None)
            .and_then(|response| text_of(response, MAX_SIGNATURE_BYTES))
            .context("cannot fetch its .minisig")?;
        Ok(Some(Download {
            bundle,
            signature,
            etag,
        }))
    }

    fn get(&self, uri: &Uri, known: Option<&HeaderValue>) -> Result<Response<ureq::Body>> {
        let mut request = self.agent.get(uri).header(CACHE_CONTROL, "no-cache");
        if let Some(etag) = known {
            request = request.header(IF_NONE_MATCH, etag);
        }
        // Headers can hold a key, which is for this server alone.
        let redirects = if self.headers.is_empty() {
            MAX_REDIRECTS
        } else {
            0
        };
        let request = self.headers.add_to(request).config();
        Ok(request
            .https_only(true)
            .max_redirects(redirects)
            .build()
            .call()?)
    }
}

fn text_of(mut response: Response<ureq::Body>, max_bytes: usize) -> Result<String> {
    if response.status() != StatusCode::OK {
        bail!("the server answered {}", response.status());
    }
    let body = response.body_mut().with_config();
    match body.limit(max_bytes as u64 + 1).read_to_string() {
        Err(ureq::Error::BodyExceedsLimit(_)) => bail!("it is larger than {max_bytes} bytes"),
        text => Ok(text?),
    }
}

/// The query stays, since an object store may take its token there.
fn signature_uri(bundle: &Uri) -> Result<Uri> {
    let query = bundle.query().map(|query| format!("?{query}"));
    let target = format!("{}.minisig{}", bundle.path(), query.unwrap_or_default());
    let mut parts = bundle.clone().into_parts();
    parts.path_and_query = Some(target.parse()?);
    Ok(Uri::from_parts(parts)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_beside_the_bundle_and_keeps_its_query() {
        let uri = signature_uri(&"https://a/b/p.bundle?sig=x".parse().unwrap());
        assert_eq!(uri.unwrap(), "https://a/b/p.bundle.minisig?sig=x");
    }
}
