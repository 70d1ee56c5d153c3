//! The routes that read the audit trail. Scans take turns, a step at a time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mcpfence_core::record::Head;
use serde::de::IntoDeserializer;
use serde::{Deserialize, de};
use tokio::time::timeout;

use super::access::Lane;
use super::reply::{self, ChunkSender, Failure, Reply};
use crate::audit::stats::{By, Tally};
use crate::audit::{Progress, Query, Scan, Trail};
use crate::engine::Engine;

pub(crate) const COMPLETE_FROM: &str = "mcpfence-complete-from";
pub(crate) const LAST: &str = "mcpfence-last";

/// How often a follower looks for news. Waking it would put work on the path of every call.
pub(crate) const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

/// After this, a client that is not reading no longer keeps a file open.
const STALL: Duration = Duration::from_secs(1);

pub(crate) struct AuditRoutes {
    pub trail: Arc<Trail>,
    pub engine: Arc<Engine>,
    pub lane: Lane,
    pub only_uid: Option<u32>,
}

impl AuditRoutes {
    pub async fn records(self, parameters: &str) -> Reply {
        let query = parse(parameters)?;
        let follow = query.follow;
        let scan = self.begin(query).await?;
        let (sender, mut response) = reply::stream();
        let headers = response.headers_mut();
        headers.insert(COMPLETE_FROM, scan.extent().complete_from.into());
        headers.insert(LAST, scan.extent().last.into());
        tokio::spawn(async move {
            if let Err(error) = self.send_records(scan, follow, &sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(response)
    }

    async fn send_records(
        &self,
        mut scan: Scan,
        follow: bool,
        sender: &ChunkSender,
    ) -> io::Result<()> {
        loop {
            let turn = match timeout(STALL, sender.reserve()).await {
                Ok(turn) => turn,
                Err(_) => {
                    scan.rest();
                    sender.reserve().await
                }
            };
            let Ok(turn) = turn else { return Ok(()) };
            let head = self.trail.head();
            let step = self.lane.run(move || {
                let mut lines = Vec::new();
                (scan.step_into(&mut lines), lines, scan)
            });
            let (progress, lines, stepped) = step.await?;
            scan = stepped;
            if !lines.is_empty() {
                turn.send(Ok(lines.into()));
            }
            match progress.map_err(io::Error::other)? {
                Progress::More => {}
                Progress::CaughtUp if follow => self.wait_for_news(head, sender).await,
                Progress::CaughtUp => return Ok(()),
            }
        }
    }

    async fn wait_for_news(&self, seen: Head, sender: &ChunkSender) {
        while timeout(FOLLOW_INTERVAL, sender.closed()).await.is_err() && self.trail.head() == seen
        {
        }
    }

    pub async fn stats(self, parameters: &str) -> Reply {
        let (by, filters): (Vec<_>, Vec<_>) =
            form_urlencoded::parse(parameters.as_bytes()).partition(|(name, _)| name == "by");
        let fields = by.iter().flat_map(|(_, fields)| fields.split(','));
        let by = fields.map(|field| By::deserialize(field.into_deserializer()));
        let by: Result<Vec<By>, de::value::Error> = by.collect();
        let tally = Tally::new(&by.map_err(Failure::bad_request)?);

        let query = parse(&serde_urlencoded::to_string(filters).map_err(Failure::bad_request)?)?;
        if query.follow {
            return Err(Failure::bad_request("statistics cannot be followed"));
        }
        let tally = self.count(query, tally).await?;
        self.lane.run(|| reply::lines(tally.rows())).await?
    }

    pub async fn count(&self, query: Query, mut tally: Tally) -> Result<Tally, Failure> {
        let mut scan = self.begin(query).await?;
        loop {
            // The worker takes the scan and the tally, and gives them back.
            let step = self
                .lane
                .run(move || (scan.step(&mut |record, _| tally.add(record)), scan, tally));
            let progress;
            (progress, scan, tally) = step.await?;
            if progress? == Progress::CaughtUp {
                return Ok(tally);
            }
        }
    }

    pub async fn verify(self, parameters: &str) -> Reply {
        let mut heads: Vec<Head> = Vec::new();
        for (name, value) in form_urlencoded::parse(parameters.as_bytes()) {
            if name != "head" {
                return Err(Failure::bad_request(format!("unknown parameter `{name}`")));
            }
            heads.push(value.parse().map_err(Failure::bad_request)?);
        }
        self.lane
            .run(move || reply::object(&self.trail.verify(&heads)?))
            .await?
    }

    async fn begin(&self, query: Query) -> Result<Scan, Failure> {
        let trail = Arc::clone(&self.trail);
        let only_uid = self.only_uid;
        let engine = Arc::clone(&self.engine);
        let scan = self.lane.run(move || {
            engine.settle_effects();
            trail.flush();
            Scan::new(trail.dir(), &query, only_uid)
        });
        Ok(scan.await??)
    }
}

fn parse(parameters: &str) -> Result<Query, Failure> {
    serde_urlencoded::from_str(parameters).map_err(Failure::bad_request)
}
