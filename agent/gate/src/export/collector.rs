//! Posts a request to the endpoint, and says what its answer calls for.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use ureq::http::{Response, Uri};

use super::otlp::{self, Entry};
use super::settings::ExportSettings;
use crate::monitor::MonitorClient;
use crate::web::{self, Headers};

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
    headers: Headers,
    agent: ureq::Agent,
}

impl Collector {
    pub(super) fn new(
        uri: Uri,
        settings: &ExportSettings,
        monitor: &MonitorClient,
    ) -> Result<Self> {
        let headers = Headers::read(settings.headers_file.as_deref(), monitor)?;
        let authorities = web::read_authorities(settings.ca_file.as_deref(), monitor)?;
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
        let request = self.agent.post(&self.uri).content_type("application/json");
        Ok(self
            .headers
            .add_to(request)
            .header("Content-Encoding", "gzip")
            .send(packed.finish()?)?)
    }
}
