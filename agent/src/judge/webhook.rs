//! Tells a chat or ticket system about approvals, from a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, ensure};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use mcpfence_core::record::mask;
use mcpfence_core::text;
use sha2::Sha256;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::ApprovalView;

const MAX_QUEUED: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The wait before each attempt.
const WAITS_SECONDS: [u64; 8] = [0, 1, 2, 4, 8, 15, 30, 60];
const MAX_NAME_BYTES: usize = 256;

pub(super) struct Webhook {
    queue: SyncSender<String>,
    host: String,
    failures: Arc<AtomicU64>,
}

impl Webhook {
    pub fn start(url: &str, secret_file: Option<&Path>) -> anyhow::Result<Self> {
        // A webhook's URL is often a secret itself, so no message repeats it.
        let uri = url.parse::<ureq::http::Uri>().ok();
        let uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.context("webhook_url is not an http:// or https:// URL")?;
        let path = secret_file.context("webhook_url needs a webhook_secret_file to sign with")?;
        let secret =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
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
                let mut agent = None;
                for body in notices {
                    let agent = agent.get_or_insert_with(|| new_agent(&uri));
                    if let Err(cause) = deliver(agent, &uri, &signer, &body) {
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

    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    /// The arguments stay on the host: they may hold secrets.
    pub fn notify(&self, event: &str, view: &ApprovalView) {
        let tool = mask::bounded(&view.tool, MAX_NAME_BYTES);
        let user = view.user.as_deref().unwrap_or("an unknown user");
        let summary = format!(
            "Approval {} {event} on {}: {user} calls {tool} on {}",
            view.id, self.host, view.server
        );
        // Chat systems read these as markup, and the model chooses the tool's name.
        let summary = text::printable(&summary).replace(['<', '>', '[', ']', '`'], "_");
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
            "by": view.by,
            "text": summary,
        });
        if self.queue.try_send(body.to_string()).is_err() {
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds for every target"
)]
fn new_agent(uri: &ureq::http::Uri) -> ureq::Agent {
    let is_tls = uri.scheme_str() == Some("https");
    let roots = is_tls.then(|| rustls_native_certs::load_native_certs().certs);
    let roots: Vec<_> = roots
        .iter()
        .flatten()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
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

fn deliver(
    agent: &ureq::Agent,
    uri: &ureq::http::Uri,
    signer: &Hmac<Sha256>,
    body: &str,
) -> Result<(), String> {
    let mut cause = String::new();
    for wait in WAITS_SECONDS {
        std::thread::sleep(Duration::from_secs(wait));
        let time = Timestamp::now().as_second();
        let signature = signer
            .clone()
            .chain_update(format!("{time}.{body}"))
            .finalize();
        let request = agent
            .post(uri)
            .content_type("application/json")
            .header("X-Mcpfence-Timestamp", time)
            .header(
                "X-Mcpfence-Signature",
                format!("sha256={}", hex::encode(signature.into_bytes())),
            );
        cause = match request.send(body) {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => format!("it answered {}", response.status()),
            Err(error) => error.to_string(),
        };
    }
    Err(cause)
}
