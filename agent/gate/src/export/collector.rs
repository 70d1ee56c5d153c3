//! Posts a request to the endpoint, and says what its answer calls for.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use ureq::http::{HeaderName, HeaderValue, Response, Uri};
use ureq::tls::{PemItem, parse_pem};

use super::otlp::{self, Entry};
use super::settings::ExportSettings;
use crate::monitor::MonitorClient;
use crate::web;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;

pub(super) enum Answer {
    /// With how many of the records it rejected.
    Taken(u64),
    /// The OTLP specification says to send it again, after this long at least.
    Later(String, Duration),
    TooLarge,
    /// These records must not be sent again.
    Rejected(String),
    /// Nor would any others be taken.
    Misconfigured(String),
}

pub(super) struct Collector {
    uri: Uri,
    headers: Vec<(HeaderName, HeaderValue)>,
    agent: ureq::Agent,
}

impl Collector {
    pub(super) fn new(
        uri: Uri,
        settings: &ExportSettings,
        monitor: &MonitorClient,
    ) -> Result<Self> {
        let mut headers = Vec::new();
        if let Some(path) = &settings.headers_file {
            let read = parse_headers(&monitor.read_file(path)?);
            headers = read.with_context(|| format!("cannot use {}", path.display()))?;
        }
        let mut authorities = None;
        if let Some(path) = &settings.ca_file {
            let mut found = Vec::new();
            for item in parse_pem(&monitor.read_file(path)?) {
                if let Ok(PemItem::Certificate(certificate)) = item {
                    found.push(certificate);
                }
            }
            ensure!(
                !found.is_empty(),
                "{} holds no PEM certificate",
                path.display()
            );
            authorities = Some(found);
        }
        Ok(Self {
            agent: web::agent(&uri, authorities, TIMEOUT),
            uri,
            headers,
        })
    }

    pub(super) fn send(&self, entries: &[Entry<'_>]) -> Answer {
        let mut response = match self.post(entries) {
            Ok(response) => response,
            Err(error) => return Answer::Later(error.to_string(), Duration::ZERO),
        };
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES);
        let body = body.read_to_vec().unwrap_or_default();
        let cause = format!("it answered {}", response.status());
        match response.status().as_u16() {
            200..300 => Answer::Taken(otlp::rejected_in(&body).min(entries.len() as u64)),
            429 | 502..=504 => Answer::Later(cause, web::wait_asked_by(&response)),
            413 => Answer::TooLarge,
            300..=399 | 401..=405 | 407 | 415 => Answer::Misconfigured(cause),
            _ => Answer::Rejected(cause),
        }
    }

    fn post(&self, entries: &[Entry<'_>]) -> Result<Response<ureq::Body>> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(&otlp::request(entries)?)?;
        let mut request = self.agent.post(&self.uri).content_type("application/json");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        Ok(request
            .header("Content-Encoding", "gzip")
            .send(packed.finish()?)?)
    }
}

/// A line may hold a key, so the error does not repeat it.
fn parse_headers(file: &[u8]) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let mut headers = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let header = line
            .split_once([':', '='])
            .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
        headers.push(header.with_context(|| format!("line {} is not `Name: value`", index + 1))?);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_read_the_same_however_they_were_saved() {
        let clean = parse_headers(b"authorization: Basic YQ==\n").unwrap();
        assert_eq!(clean[0].1, "Basic YQ==");
        let windows = "\u{feff}# key\r\n\r\nAuthorization=Basic YQ== \r\n";
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(parse_headers(windows.as_bytes()).unwrap(), clean);
        assert_eq!(parse_headers(&wide).unwrap(), clean);
        let error = parse_headers(b"\nhunter2").unwrap_err().to_string();
        assert_eq!(error, "line 2 is not `Name: value`");
    }
}
