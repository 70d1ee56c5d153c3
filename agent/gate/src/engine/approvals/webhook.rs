//! Tells a chat or ticket system about approvals, from a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use mcpfence_core::record::mask;
use sha2::Sha256;
use ureq::http::{Response, StatusCode, Uri};

use crate::engine::view::ApprovalView;
use crate::monitor::MonitorClient;
use crate::web;

const MAX_QUEUED: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The wait before each attempt.
const WAITS_SECONDS: [u64; 8] = [0, 1, 2, 4, 8, 15, 30, 60];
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
        let uri = web::parse_url(url).context("webhook_url is not an http:// or https:// URL")?;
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
            self.not_before = Instant::now() + web::wait_asked_by(&response);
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
            .get_or_insert_with(|| web::agent(&self.uri, None, TIMEOUT))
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
