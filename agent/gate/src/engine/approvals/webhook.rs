//! Tells a chat or ticket system about approvals, from a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use mcpfence_core::record::mask;
use sha2::Sha256;
use ureq::http::header::RETRY_AFTER;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::engine::view::ApprovalView;
use crate::monitor::MonitorClient;

const MAX_QUEUED: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The wait before each attempt.
const WAITS_SECONDS: [u64; 8] = [0, 1, 2, 4, 8, 15, 30, 60];
/// The longest that a receiver's `Retry-After` holds up the notices.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Webhook {
    queue: SyncSender<String>,
    host: String,
    failures: Arc<AtomicU64>,
}

impl Webhook {
    pub(crate) fn start(
        url: &str,
        secret_file: Option<&Path>,
        monitor: &MonitorClient,
    ) -> anyhow::Result<Self> {
        // A webhook's URL is often a secret itself, so no message repeats it.
        let uri = url.parse::<Uri>().ok();
        let uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.context("webhook_url is not an http:// or https:// URL")?;
        let path = secret_file.context("webhook_url needs a webhook_secret_file to sign with")?;
        let secret = monitor.read_file(path)?;
        ensure!(
            !secret.trim_ascii().is_empty(),
            "{} is empty",
            path.display()
        );
        let signer = Hmac::<Sha256>::new_from_slice(secret.trim_ascii())?;

        let (queue, notices) = mpsc::sync_channel::<String>(MAX_QUEUED);
        let failures = Arc::new(AtomicU64::new(0));
        let failed = Arc::clone(&failures);
        std::thread::Builder::new()
            .name("webhook".into())
            .spawn(move || {
                let mut endpoint = Endpoint {
                    uri,
                    signer,
                    agent: None,
                    not_before: Instant::now(),
                };
                for body in notices {
                    if let Err(cause) = endpoint.deliver(&body) {
                        failed.fetch_add(1, Ordering::Relaxed);
                        tracing::warn!("the webhook did not take a notice: {cause}");
                    }
                }
            })?;
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        Ok(Self {
            queue,
            host,
            failures,
        })
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    /// The arguments stay on the host: they may hold secrets.
    pub(crate) fn notify(&self, event: &str, view: &ApprovalView) {
        let tool = mask::bounded(&view.tool, MAX_NAME_BYTES);
        let user = view
            .user
            .as_deref()
            .map_or("an unknown user".into(), chat_safe);
        let server = match view.server.as_str().split_once(':') {
            Some((kind, name)) => format!("{}:{}", chat_safe(kind), chat_safe(name)),
            None => chat_safe(view.server.as_str()),
        };
        let summary = format!(
            "Approval {} {event} on {}: {user} calls {} on {server}",
            view.id,
            self.host,
            chat_safe(&tool)
        );
        let body = serde_json::json!({
            "version": 1,
            "event": event,
            "id": view.id,
            "host": self.host,
            "user": view.user,
            "uid": view.uid,
            "server": view.server,
            "tool": tool,
            "rule": view.rule,
            "reason": view.reason,
            "approvers": view.approvers,
            "expires": view.expires,
            "any_arguments": view.any_arguments,
            "by": view.by,
            "text": summary,
        });
        if self.queue.try_send(body.to_string()).is_err() {
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// A name that no chat system turns into a mention or a link. The model chooses the tool's name,
/// and even a bare `example.org` becomes a link.
fn chat_safe(name: &str) -> String {
    name.replace(
        |it: char| !it.is_alphanumeric() && it != '-' && it != '/',
        "_",
    )
}

fn new_agent(uri: &Uri) -> ureq::Agent {
    let mut roots = Vec::new();
    if uri.scheme_str() == Some("https") {
        for der in rustls_native_certs::load_native_certs().certs {
            roots.push(Certificate::from_der(&der).to_owned());
        }
    }
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(crate::crypto::provider());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0)
        .max_idle_connections(0)
        .http_status_as_error(false)
        .user_agent(concat!("mcpfence/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}

struct Endpoint {
    uri: Uri,
    signer: Hmac<Sha256>,
    /// Made for the first notice, since loading the system's certificates takes memory.
    agent: Option<ureq::Agent>,
    /// From its last `Retry-After`, which holds for the next notice too.
    not_before: Instant,
}

impl Endpoint {
    fn deliver(&mut self, body: &str) -> Result<(), String> {
        let mut cause = String::new();
        for wait in WAITS_SECONDS {
            let asked = self.not_before.saturating_duration_since(Instant::now());
            std::thread::sleep(asked.max(Duration::from_secs(wait)));
            let response = match self.post(body) {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => response,
                Err(error) => {
                    cause = error.to_string();
                    continue;
                }
            };
            cause = format!("it answered {}", response.status());
            if !is_temporary(response.status()) {
                break;
            }
            if let Some(header) = response.headers().get(RETRY_AFTER) {
                let asked = retry_after(header.to_str().unwrap_or(""), Timestamp::now());
                self.not_before = Instant::now() + asked;
            }
        }
        Err(cause)
    }

    fn post(&mut self, body: &str) -> Result<Response<ureq::Body>, ureq::Error> {
        let time = Timestamp::now().as_second();
        let signature = self
            .signer
            .clone()
            .chain_update(format!("{time}.{body}"))
            .finalize();
        self.agent
            .get_or_insert_with(|| new_agent(&self.uri))
            .post(&self.uri)
            .content_type("application/json")
            .header("X-Mcpfence-Timestamp", time)
            .header(
                "X-Mcpfence-Signature",
                format!("sha256={}", hex::encode(signature.into_bytes())),
            )
            .send(body)
    }
}

/// Whether the same request may succeed later.
fn is_temporary(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 425 | 429)
}

/// The header holds seconds or a date. Anything else asks for no wait.
fn retry_after(header: &str, now: Timestamp) -> Duration {
    let wait = if let Ok(seconds) = header.parse() {
        Duration::from_secs(seconds)
    } else if let Ok(date) = DateTimeParser::new().parse_timestamp(header) {
        date.duration_since(now).try_into().unwrap_or_default()
    } else {
        Duration::ZERO
    };
    wait.min(MAX_RETRY_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_a_date_and_capped() {
        let now = "2026-01-05T10:00:00Z".parse().unwrap();
        for (header, seconds) in [
            ("30", 30),
            ("Mon, 05 Jan 2026 10:02:00 GMT", 120),
            ("Mon, 05 Jan 2026 09:00:00 GMT", 0),
            ("18446744073709551615", 900),
            ("-1", 0),
            ("soon", 0),
        ] {
            assert_eq!(retry_after(header, now).as_secs(), seconds, "{header}");
        }
    }
}
