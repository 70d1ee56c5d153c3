//! The routes.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::access::{Lane, Peer};
use super::records::AuditRoutes;
use super::reply::{self, Failure, Reply, Response};
use super::{Parts, Status, metrics};
use crate::audit::usage;
use crate::engine::{Engine, ProfileQuery, Viewer};

/// For a request's head to arrive, again for its body, and again for the answer to be read.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DecisionBody {
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApprovalBody {
    pub note: Option<String>,
    /// Makes it a grant that lasts this long.
    pub for_seconds: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OverlayRequest {
    pub cgroup: String,
    pub policy: PathBuf,
}

/// Scans can take long, so they have a lane that nothing else waits in.
struct Lanes {
    quick: Lane,
    scans: Lane,
}

impl Lanes {
    fn new(width: usize) -> Self {
        Self {
            quick: Lane::new(width),
            scans: Lane::new(width),
        }
    }
}

pub(crate) struct Api {
    parts: Parts,
    group: String,
    started: Timestamp,
    /// Apart, so that ordinary users cannot keep an operator waiting.
    for_operators: Lanes,
    for_users: Lanes,
    lookups: Lane,
}

impl Api {
    pub fn new(parts: Parts, group: String) -> Self {
        Self {
            parts,
            group,
            started: Timestamp::now(),
            for_operators: Lanes::new(2),
            for_users: Lanes::new(1),
            lookups: Lane::new(2),
        }
    }

    pub async fn answer(&self, peer: Arc<Peer>, request: Request<Incoming>) -> Reply {
        let viewer = self.identify(peer).await?;
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let query = head.uri.query().unwrap_or("");
        let route: Vec<&str> = path.strip_prefix("/v1/").unwrap_or("").split('/').collect();
        match (head.method.as_str(), route.as_slice()) {
            ("GET", ["audit"]) => self.audit_routes(&viewer).records(query).await,
            ("GET", ["audit", "stats"]) => self.audit_routes(&viewer).stats(query).await,
            ("GET", ["audit", "verify"]) if viewer.sees_all => {
                self.audit_routes(&viewer).verify(query).await
            }
            ("GET", ["audit", "verify"]) => {
                Err(only_for(&format!("root and the group {}", self.group)))
            }
            ("GET", ["records"]) => self.profiles(viewer, query).await,
            _ if !query.is_empty() => {
                Err(Failure::bad_request(format!("{path} takes no parameters")))
            }
            ("GET", ["status"]) => reply::object(&self.status(viewer.sees_all)),
            ("GET", ["metrics"]) => Ok(self.metrics()),
            ("GET", ["policy", "bundle"]) if viewer.sees_all => {
                self.ask(viewer, |engine, _| {
                    reply::object(&engine.bundle().as_deref())
                })
                .await
            }
            ("GET", ["policy", "bundle"]) => {
                Err(only_for(&format!("root and the group {}", self.group)))
            }
            ("GET", ["sessions"]) => self.list(viewer, Engine::sessions).await,
            ("GET", ["servers"]) => self.list(viewer, Engine::servers).await,
            ("GET", ["servers", "configured"]) => self.configured(viewer).await,
            ("GET", ["tools"]) => self.list(viewer, Engine::tools).await,
            ("GET", ["limits"]) => self.list(viewer, Engine::limits).await,
            ("GET", ["approvals"]) => self.list(viewer, Engine::approvals).await,
            ("POST", ["approvals", id, "approve"]) => {
                let id = (*id).to_owned();
                let ApprovalBody { note, for_seconds } = read(body).await?;
                self.ask(viewer, move |engine, by| {
                    reply::object(&match for_seconds {
                        Some(seconds) => engine.approve_for(&id, by, note.as_deref(), seconds)?,
                        None => engine.approve(&id, by, note.as_deref())?,
                    })
                })
                .await
            }
            ("POST", ["approvals", id, "reject"]) => {
                let id = (*id).to_owned();
                let DecisionBody { note } = read(body).await?;
                self.ask(viewer, move |engine, by| {
                    reply::object(&engine.reject(&id, by, note.as_deref())?)
                })
                .await
            }
            ("POST", ["tools", "accept"]) => {
                let which = read(body).await?;
                self.ask(viewer, move |engine, by| {
                    reply::lines(engine.accept(&which, by)?)
                })
                .await
            }
            ("POST", ["policy", "reload"] | ["overlays"]) if viewer.uid != 0 => {
                Err(only_for("root"))
            }
            ("POST", ["policy", "reload"]) => {
                self.ask(viewer, |engine, by| {
                    reply::object(&engine.reload(&by.user).map_err(bad_policy)?)
                })
                .await
            }
            ("POST", ["overlays"]) => self.overlay(viewer, read(body).await?).await,
            (method, _) => Err(Failure::new(
                StatusCode::NOT_FOUND,
                format!("there is no route {method} {path}"),
            )),
        }
    }

    pub fn metrics(&self) -> Response {
        reply::whole(metrics::CONTENT_TYPE, metrics::render(&self.status(false)))
    }

    fn status(&self, sees_all: bool) -> Status {
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: self.parts.daemon.pid(),
            started: self.started,
            problems: Vec::new(),
            judge: self.parts.engine.status(),
            capture: self.parts.daemon.status(),
            audit: self.parts.trail.health(),
            export: self.parts.export.as_ref().map(|it| it.status()),
        };
        if !sees_all {
            status.withhold_details();
        }
        status.problems = status.find_problems();
        status
    }

    fn audit_routes(&self, viewer: &Viewer) -> AuditRoutes {
        AuditRoutes {
            trail: Arc::clone(&self.parts.trail),
            engine: Arc::clone(&self.parts.engine),
            lane: self.lanes(viewer).scans.clone(),
            only_uid: if viewer.sees_all {
                None
            } else {
                Some(viewer.uid)
            },
        }
    }

    async fn identify(&self, peer: Arc<Peer>) -> Result<Viewer, Failure> {
        if peer.uid == 0 {
            return Ok(Viewer::root());
        }
        let group = self.group.clone();
        Ok(self.lookups.run(move || peer.viewer(&group)).await?)
    }

    fn lanes(&self, viewer: &Viewer) -> &Lanes {
        if viewer.sees_all {
            &self.for_operators
        } else {
            &self.for_users
        }
    }

    async fn ask(
        &self,
        viewer: Viewer,
        work: impl FnOnce(&Engine, &Viewer) -> Reply + Send + 'static,
    ) -> Reply {
        let engine = Arc::clone(&self.parts.engine);
        let lane = &self.lanes(&viewer).quick;
        lane.run(move || work(&engine, &viewer)).await?
    }

    async fn list<T: Serialize + 'static>(
        &self,
        viewer: Viewer,
        view: fn(&Engine, &Viewer) -> Vec<T>,
    ) -> Reply {
        self.ask(viewer, move |engine, viewer| {
            reply::lines(view(engine, viewer))
        })
        .await
    }

    async fn profiles(&self, viewer: Viewer, parameters: &str) -> Reply {
        let query: ProfileQuery =
            serde_urlencoded::from_str(parameters).map_err(Failure::bad_request)?;
        let audit = self.audit_routes(&viewer);
        let calls = usage::calls(query.server.clone(), query.user.clone());
        let tally = audit.count(calls, usage::tally()).await?;
        let engine = Arc::clone(&self.parts.engine);
        let work = move || {
            let mut profiles = engine.profiles(&query, &viewer);
            usage::add_to(&mut profiles, tally);
            reply::lines(profiles)
        };
        audit.lane.run(work).await?
    }

    async fn configured(&self, viewer: Viewer) -> Reply {
        let engine = Arc::clone(&self.parts.engine);
        let listeners = self.parts.daemon.status().listeners;
        let hosts = self.parts.daemon.hosted_settings();
        let lane = self.lanes(&viewer).scans.clone();
        lane.run(move || reply::object(&engine.configured(&viewer, &listeners, &hosts)))
            .await?
    }

    /// The response never ends, and the overlay lasts until the client hangs up.
    async fn overlay(&self, viewer: Viewer, request: OverlayRequest) -> Reply {
        self.ask(viewer, move |engine, _| {
            let overlay = engine
                .overlay(&request.cgroup, &request.policy)
                .map_err(bad_policy)?;
            let (sender, response) = reply::stream();
            tokio::spawn(async move {
                let _in_force = overlay;
                sender.closed().await;
            });
            Ok(response)
        })
        .await
    }
}

fn only_for(who: &str) -> Failure {
    Failure::new(StatusCode::FORBIDDEN, format!("only {who} may do this"))
}

fn bad_policy(error: anyhow::Error) -> Failure {
    Failure::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))
}

/// No body counts as an empty object.
async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, Failure> {
    let collect = Limited::new(body, MAX_BODY_BYTES).collect();
    let bytes = tokio::time::timeout(DEADLINE, collect)
        .await
        .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive"))?
        .map_err(|error| Failure::bad_request(format!("cannot read the body: {error}")))?
        .to_bytes();
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(|error| Failure::bad_request(format!("the body is not valid: {error}")))
}
