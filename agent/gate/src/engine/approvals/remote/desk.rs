//! The approver's side, which needs the store and no daemon.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use mcpfence_core::text::{clipped, printable};
use redis::{ConnectionLike, RedisResult};
use serde::Serialize;

use super::messages::{
    DECISION_KEY, Decision, FleetRequest, LIFE_SECONDS, RECEIPT_KEY, REQUEST_KEY, SignedDecision,
    hash_of_receipt, receipt_position,
};
use crate::engine::approvals::review::MAX_NOTE_BYTES;
use crate::engine::fleet::store::FleetStore;
use crate::engine::settings::Settings;
use crate::engine::view::ApprovalStage;

/// A person waits here, and often from further away than a host.
const LEAST_TIMEOUT_MS: u64 = 5000;
const RECEIPT_PATIENCE: Duration = Duration::from_secs(20);
const RECEIPT_PAUSE: Duration = Duration::from_millis(100);
const KEYS_AT_ONCE: usize = 500;

#[derive(Clone, Debug, Serialize)]
pub struct WaitingRequest {
    pub fleet_id: String,
    #[serde(flatten)]
    pub request: FleetRequest,
}

pub struct ApproverDesk(FleetStore);

impl ApproverDesk {
    pub fn new(settings: &Settings) -> Result<Self> {
        let url = settings.fleet_store.as_deref();
        let url =
            url.context("no fleet store is named; give --fleet-store, or a --config that has one")?;
        let settings = Settings {
            fleet_timeout_ms: settings.fleet_timeout_ms.max(LEAST_TIMEOUT_MS),
            ..settings.clone()
        };
        Ok(Self(FleetStore::new(url, &settings, None)?))
    }

    /// Oldest first, and how many entries were left out because someone has changed them.
    pub fn waiting(&self) -> Result<(Vec<WaitingRequest>, usize)> {
        let keys: RedisResult<BTreeSet<Vec<u8>>> = self.send(|store| {
            let mut scan = redis::cmd("SCAN");
            scan.cursor_arg(0)
                .arg("MATCH")
                .arg(format!("{REQUEST_KEY}*"));
            scan.arg("COUNT").arg(KEYS_AT_ONCE);
            Ok(scan.iter(store)?.collect())
        })?;
        let keys = Vec::from_iter(keys?);
        let mut waiting = Vec::new();
        let mut changed = 0;
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let values: Vec<Option<Vec<u8>>> =
                self.send(|store| redis::cmd("MGET").arg(keys).query(store))?;
            for (key, value) in keys.iter().zip(values) {
                match value.map(|value| checked(key, &value)) {
                    Some(Some(request)) => waiting.push(request),
                    Some(None) => changed += 1,
                    None => {}
                }
            }
        }
        waiting.sort_by_key(|it| it.request.view.requested);
        Ok((waiting, changed))
    }

    /// Only by its whole id, since a forged request could share the start of one.
    pub fn find(&self, fleet_id: &str) -> Result<WaitingRequest> {
        let key = format!("{REQUEST_KEY}{fleet_id}");
        let value: Option<Vec<u8>> = self.send(|store| redis::cmd("GET").arg(&key).query(store))?;
        let value = value.with_context(|| {
            format!("no request {fleet_id} is waiting; give the whole id that `mcpfence approvals --fleet` shows")
        })?;
        checked(key.as_bytes(), &value).context(
            "someone has changed that request in the store, so it is not what its host wrote",
        )
    }

    /// Returns once the host has followed the decision. `sign` gives a text's minisign signature.
    pub fn decide(
        &self,
        waiting: &WaitingRequest,
        state: ApprovalStage,
        note: Option<&str>,
        sign: impl FnOnce(&str) -> Result<String>,
    ) -> Result<()> {
        let id = &waiting.fleet_id;
        let text = serde_json::to_string(&Decision {
            mcpfence_decision_on: id.clone(),
            state,
            note: note.map(|note| clipped(note, MAX_NOTE_BYTES).into()),
            time: Timestamp::now(),
        })?;
        let signature = sign(&text)?;
        let signed = serde_json::to_vec(&SignedDecision { text, signature })?;
        let receipt_key = format!("{RECEIPT_KEY}{id}");
        let mut commands = redis::pipe();
        commands.del(&receipt_key);
        commands.set_ex(format!("{DECISION_KEY}{id}"), signed, LIFE_SECONDS);
        self.send(|store| commands.exec(store))?;

        let host = printable(&waiting.request.host);
        let expected = &waiting.request.receipt_hashes[receipt_position(state)];
        let give_up = Instant::now() + RECEIPT_PATIENCE;
        while Instant::now() < give_up {
            std::thread::sleep(RECEIPT_PAUSE);
            let receipt: Option<String> =
                self.send(|store| redis::cmd("GET").arg(&receipt_key).query(store))?;
            match receipt.as_deref() {
                Some(receipt) if hash_of_receipt(receipt) == *expected => return Ok(()),
                Some(why) => bail!(
                    "the store says that {host} refused the decision: {}",
                    printable(why)
                ),
                None => {}
            }
        }
        bail!(
            "{host} has not answered. It may still follow the decision, which waits for {LIFE_SECONDS} s"
        )
    }

    fn send<T>(
        &self,
        commands: impl FnOnce(&mut dyn ConnectionLike) -> RedisResult<T>,
    ) -> Result<T> {
        let reply = self.0.send(commands);
        reply.map_err(|error| anyhow::anyhow!("the fleet store does not answer: {error}"))
    }
}

/// `None` unless the value is the one from which its key was made.
fn checked(key: &[u8], value: &[u8]) -> Option<WaitingRequest> {
    let request: FleetRequest = serde_json::from_slice(value).ok()?;
    let fleet_id = request.fleet_id(value);
    if key != format!("{REQUEST_KEY}{fleet_id}").as_bytes() {
        return None;
    }
    Some(WaitingRequest { fleet_id, request })
}
