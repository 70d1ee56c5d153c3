//! What becomes of a client's connection to a host that is inspected or denied.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use mcpfence_core::identity::{Caller, Miss, MissReason, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_core::record::Verdict;
use mcpfence_link::hold::{HeldHello, HoldAsk, HoldError, HoldErrorCause, Release, TakenHello};
use mcpfence_link::http::Dialer;
use tokio::net::TcpStream;

use super::context::Capture;
use super::settings::OnFailure;
use super::socket::{HoldSocket, failure};
use crate::engine::Engine;
use crate::hosted::certificates::Certificates;
use crate::hosted::distrust::{self, Distrust};
use crate::hosted::sent_hellos::SentHellos;
use crate::hosted::tls::{self, Decrypted, HandshakeFailure, TlsConfigs};
use crate::hosted::{self, HostedSettings, UntrustingClients};
use crate::relay::http::{HostedFacts, InspectedHost};

/// They have trust stores of their own, and come for a server's sign-in page.
const BROWSERS: [&str; 14] = [
    "chrome",
    "chromium",
    "chromium-browser",
    "chrome-headless-shell",
    "headless_shell",
    "brave",
    "msedge",
    "opera",
    "vivaldi-bin",
    "firefox",
    "firefox-bin",
    "firefox-esr",
    "librewolf",
    "WebKitNetworkProcess",
];

/// What the examination of every hello shares.
pub(crate) struct HostedCapture {
    pub settings: HostedSettings,
    pub certificates: Certificates,
    pub distrust: Distrust,
    pub sent: SentHellos,
    pub engine: Engine,
}

/// One client's attempt to reach one host.
struct Attempt {
    hosted: Arc<HostedCapture>,
    host: String,
    caller: Caller,
    /// The path of what runs, which for a script is its interpreter.
    program: String,
}

pub(crate) fn handle(
    capture: &Capture,
    hosted: &Arc<HostedCapture>,
    held: &HeldHello,
    socket: UnixStream,
) {
    let socket = HoldSocket(socket);
    if hosted.sent.has(&held.host, &held.random) {
        socket.release(Release::Dismiss, &capture.hold_time);
        return;
    }
    let program = held.client.program.as_ref();
    let attempt = Attempt {
        hosted: hosted.clone(),
        host: held.host.clone(),
        caller: capture.identifier.caller(&held.client),
        program: program
            .map(|it| it.at_exec.program.clone())
            .unwrap_or_default(),
    };
    let release = if hosted.settings.inspects(&held.host) {
        attempt.inspect(capture, held, &socket)
    } else {
        attempt.deny(capture, held, &socket)
    };
    if release == Release::Dismiss {
        hosted.sent.add(&held.host, &held.random);
    }
    socket.release(release, &capture.hold_time);
}

impl Attempt {
    fn deny(self, capture: &Capture, held: &HeldHello, socket: &HoldSocket) -> Release {
        if self.is_news("denied") {
            self.hosted.engine.denied_host(&self.host, &self.caller);
        }
        // An alert tells the client more than a reset does.
        if let Ok((addresses, [client, _])) = take_over(socket) {
            let facts = self.facts(held, addresses);
            capture.http.adopt_hosted(facts, async {
                tls::deny(TcpStream::from_std(client.into()).ok()?).await;
                None
            });
        }
        Release::Reset
    }

    fn inspect(self, capture: &Capture, held: &HeldHello, socket: &HoldSocket) -> Release {
        if let Some(reason) = self.exemption(capture, held) {
            self.record(Verdict::Allow, reason);
            return Release::Dismiss;
        }
        if self.may_pass()
            && let Some(why) = self.hosted.distrust.last_failure(&self.caller, &self.host)
        {
            return self.miss(MissReason::Untrusted, &why, false);
        }
        let configs = match self.configs() {
            Ok(configs) => configs,
            Err(error) => {
                let why = format!("{error:#}; run `mcpfence trust install`");
                return self.miss(MissReason::Untrusted, &why, !self.may_pass());
            }
        };
        match take_over(socket) {
            Ok((addresses, sockets)) => {
                let facts = self.facts(held, addresses);
                capture
                    .http
                    .adopt_hosted(facts, self.decrypt(sockets, configs));
                Release::Undecided
            }
            Err(error) => self.not_taken(&error, capture.settings.on_failure),
        }
    }

    /// Why this client goes to the server unread, though its host is inspected.
    fn exemption(&self, capture: &Capture, held: &HeldHello) -> Option<&'static str> {
        let name = self.program.rsplit('/').next().unwrap_or_default();
        if self.is_governed_bridge(held) {
            Some("a bridge's calls are judged on stdio")
        } else if capture.identifier.is_exempt(&held.client) {
            Some("the client is in `exempt` under [capture]")
        } else if BROWSERS.contains(&name) {
            Some("a browser is not inspected")
        } else {
            None
        }
    }

    /// A bridge is named for its server. It connects before it reads its first request.
    fn is_governed_bridge(&self, held: &HeldHello) -> bool {
        let is_served = |process| self.hosted.engine.has_session_with_server(process);
        hosted::is_bridge_to(&self.caller, &self.host)
            && (held.is_watched || self.caller.process.is_some_and(is_served))
    }

    /// Whether a client that cannot be inspected goes to the server unread.
    fn may_pass(&self) -> bool {
        self.hosted.settings.untrusting == UntrustingClients::Pass
            || !self.hosted.engine.enforces(&self.host, &self.caller)
    }

    fn configs(&self) -> anyhow::Result<TlsConfigs> {
        let certificates = &self.hosted.certificates;
        Ok(TlsConfigs {
            toward_clients: certificates.toward_clients(&self.host)?,
            toward_servers: certificates.toward_servers()?,
        })
    }

    fn facts(&self, held: &HeldHello, addresses: TakenHello) -> HostedFacts {
        HostedFacts {
            host: InspectedHost {
                name: self.host.clone(),
                mcp_paths: self.hosted.settings.mcp_paths(&self.host),
            },
            addresses,
            dialer: Dialer {
                uid: held.uid,
                process: Some(held.client.key),
            },
        }
    }

    async fn decrypt(self, sockets: [OwnedFd; 2], configs: TlsConfigs) -> Option<Decrypted> {
        let [client, server] = sockets.map(|socket| TcpStream::from_std(socket.into()));
        let sent = &self.hosted.sent;
        match tls::decrypt(client.ok()?, server.ok()?, &self.host, configs, sent).await {
            Ok(decrypted) => {
                if decrypted.is_trusted {
                    self.hosted.distrust.trusted(&self.caller, &self.host);
                }
                Some(decrypted)
            }
            Err(failure) => {
                self.failed(&failure);
                None
            }
        }
    }

    fn failed(&self, failure: &HandshakeFailure) {
        let distrust = &self.hosted.distrust;
        let cure = match failure {
            HandshakeFailure::Gone => return,
            HandshakeFailure::BadHello(_) => {
                return self.record(Verdict::Deny, &failure.to_string());
            }
            // The client may have a root that we lack. If it passes, it checks the server itself.
            HandshakeFailure::BadServer(_) => {
                distrust.failed(&self.caller, &self.host, failure.to_string());
                return self.record(Verdict::Deny, &failure.to_string());
            }
            HandshakeFailure::ProbablyUntrusted
                if distrust.has_trusted(&self.caller, &self.host) =>
            {
                return;
            }
            HandshakeFailure::Untrusted | HandshakeFailure::ProbablyUntrusted => {
                distrust::cure(&self.program)
            }
            HandshakeFailure::NoHttp1 => {
                "name it in `exempt` under [capture], if it is no MCP client"
            }
        };
        let why = format!("{failure}; {cure}");
        distrust.failed(&self.caller, &self.host, why.clone());
        self.miss(MissReason::Untrusted, &why, true);
    }

    fn not_taken(&self, error: &HoldError, on_failure: OnFailure) -> Release {
        let is_refused = on_failure == OnFailure::Kill;
        match error.cause {
            HoldErrorCause::Ended => Release::Reset,
            // Its next connection is governed.
            HoldErrorCause::Escaped => self.miss(MissReason::Escaped, &error.detail, true),
            HoldErrorCause::Broken => {
                let why = error.detail.clone();
                self.hosted.distrust.failed(&self.caller, &self.host, why);
                self.miss(MissReason::SpliceFailed, &error.detail, true)
            }
            HoldErrorCause::Traced => self.miss(MissReason::Traced, &error.detail, is_refused),
            _ => self.miss(MissReason::SpliceFailed, &error.detail, is_refused),
        }
    }

    fn miss(&self, reason: MissReason, why: &str, is_refused: bool) -> Release {
        let client = self.caller.program.as_ref().map(ToString::to_string);
        let client = client.as_deref().unwrap_or("a client");
        let fate = if is_refused {
            "was refused"
        } else {
            "passed unread"
        };
        let detail = format!("a connection of {client} {fate}: {why}");
        if self.is_news(&detail) {
            self.hosted.engine.missed(Miss {
                reason,
                transport: Transport::Http,
                server: Some(hosted::server_name(&self.host)),
                server_process: None,
                caller: self.caller.clone(),
                killed: false,
                detail,
            });
        }
        if is_refused {
            Release::Reset
        } else {
            Release::Dismiss
        }
    }

    fn record(&self, verdict: Verdict, reason: &str) {
        if self.is_news(reason) {
            let engine = &self.hosted.engine;
            engine.record_connection(&self.host, &self.caller, verdict, Some(reason));
        }
    }

    fn is_news(&self, what: &str) -> bool {
        self.hosted.distrust.is_news(&self.caller, &self.host, what)
    }
}

/// The sockets lead to the client and to the server.
fn take_over(socket: &HoldSocket) -> Result<(TakenHello, [OwnedFd; 2]), HoldError> {
    let (addresses, sockets) = socket.ask(&HoldAsk::TakeOver)?;
    let missing = |_| failure(std::io::Error::other("the gate is out of descriptors"));
    Ok((addresses, sockets.try_into().map_err(missing)?))
}
