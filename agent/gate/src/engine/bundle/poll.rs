//! Keeps the newest good bundle in force, from a thread of its own.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use mcpfence_core::record::{Event, PolicyRecord, StateLoss};
use ureq::http::{HeaderValue, Uri};

use super::download::{BundleServer, Download};
use super::format::{BUNDLE_REALM, Bundle};
use super::settings::BundleSettings;
use super::stored::{self, StoredBundle};
use crate::engine::policy::files::OnDisk;
use crate::engine::shared::{Engine, Shared};
use crate::engine::view::BundleStatus;
use crate::signature;

/// Common servers make an ETag of the size and the second of a file, so two bundles can share one.
const ETAG_LIFE: Duration = Duration::from_hours(1);
const BY: &str = "bundle";

pub(crate) struct Poller {
    settings: BundleSettings,
    uri: Uri,
    /// Absent until its files could be read.
    server: Option<BundleServer>,
    stored: Option<StoredBundle>,
    /// Otherwise it is damaged, and only its serials count.
    is_stored_in_force: bool,
    /// That of the bundle in force, and when it came.
    etag: Option<(HeaderValue, Instant)>,
    /// The last refusal that the trail has.
    refused: Option<String>,
}

impl Poller {
    /// Puts the stored bundle back in force. `None` unless the settings ask for bundles.
    pub(crate) fn restore(shared: &Shared, settings: &BundleSettings) -> Result<Option<Self>> {
        let Some(uri) = settings.uri()? else {
            StoredBundle::remove(&shared.directory);
            return Ok(None);
        };
        let mut poller = Self {
            settings: settings.clone(),
            uri,
            server: None,
            stored: None,
            is_stored_in_force: false,
            etag: None,
            refused: None,
        };
        if let Err(error) = poller.open_stored(shared) {
            let reason = format!("{error:#}; no bundle is in force until one is fetched");
            tracing::error!("{}: {reason}", stored::FILE);
            shared.record(Event::StateLoss(StateLoss {
                file: stored::FILE.into(),
                reason,
                copy: None,
            }));
        }
        *shared.bundle_status.lock() = Some(BundleStatus {
            key: poller.trusted_key(),
            ..BundleStatus::default()
        });
        Ok(Some(poller))
    }

    fn open_stored(&mut self, shared: &Shared) -> Result<()> {
        self.stored = StoredBundle::read(&shared.directory)?;
        let Some(stored) = &self.stored else {
            return Ok(());
        };
        let (mut bundle, policy) = stored.open()?;
        // Until it is replaced its rules stay, which can only tighten. Its acceptances loosen.
        if !stored.is_asked_for_by(&self.settings) {
            bundle.accepted.clear();
        }
        shared.policy.set_bundle(bundle, policy);
        self.is_stored_in_force = true;
        Ok(())
    }

    /// The bundle in force, unless it is left from other settings.
    fn current(&self) -> Option<&StoredBundle> {
        let stored = self.stored.as_ref()?;
        Some(stored).filter(|it| self.is_stored_in_force && it.is_asked_for_by(&self.settings))
    }

    fn trusted_key(&self) -> Option<String> {
        Some(self.current()?.key.clone().into())
    }

    pub(crate) fn run(mut self, shared: &Weak<Shared>) {
        let interval = Duration::from_secs(self.settings.poll_seconds.into());
        while let Some(shared) = shared.upgrade() {
            let began = Instant::now();
            let error = self.poll(&shared).err().map(|error| format!("{error:#}"));
            self.report(&shared, error);
            drop(shared);
            let wait = jittered(interval);
            std::thread::sleep(wait.saturating_sub(began.elapsed()));
        }
    }

    fn poll(&mut self, shared: &Arc<Shared>) -> Result<()> {
        let server = match &self.server {
            Some(server) => server,
            None => {
                let server = BundleServer::new(&self.uri, &self.settings, &shared.monitor)?;
                self.server.insert(server)
            }
        };
        self.etag.take_if(|(_, came)| came.elapsed() > ETAG_LIFE);
        let Some(mut download) = server.download(self.etag.as_ref().map(|it| &it.0))? else {
            return Ok(());
        };
        let etag = download.etag.take();
        // Once the daemon stops, the state directory is the next one's.
        let is_closed = shared.is_closed.lock();
        if *is_closed {
            return Ok(());
        }
        let stored = self
            .load(shared, download)
            .inspect_err(|error| self.record_refusal(shared, format!("{error:#}")))?;
        self.refused = None;
        self.is_stored_in_force = true;
        let written = self.stored.insert(stored).write(&shared.directory);
        written.context("it is in force, and cannot be stored for the next start")?;
        self.etag = etag.map(|etag| (etag, Instant::now()));
        Ok(())
    }

    /// Checks it, and puts it in force unless it is already.
    fn load(&self, shared: &Arc<Shared>, download: Download) -> Result<StoredBundle> {
        let keys = &self.settings.keys;
        let key = signature::verify(keys, download.bundle.as_bytes(), &download.signature)?;
        let bundle = Bundle::parse(download.bundle.as_bytes())?;
        let serial = bundle.serial;
        let mut stored = StoredBundle::new(
            self.settings.source(),
            key.clone(),
            serial,
            download.bundle,
            download.signature,
        );
        let mut is_known = false;
        if let Some(earlier) = &self.stored {
            if let Some(highest) = earlier.highest_serial(&self.settings) {
                ensure!(
                    serial >= highest,
                    "its serial {serial} is older than {highest}"
                );
                let is_other = self.current().is_some_and(|it| it.text != stored.text);
                ensure!(
                    serial > highest || !is_other,
                    "its serial {serial} is that of another bundle, which is in force"
                );
            }
            is_known = earlier.text == stored.text;
            stored.keep_serials_of(earlier);
        }
        if is_known && self.current().is_some() {
            return Ok(stored);
        }
        let expires = bundle.expires;
        ensure!(
            is_known || Timestamp::now() < expires,
            "it expired at {expires}"
        );
        let files = OnDisk::signed(bundle.sources());
        let loaded = shared.policy.load(&files, BUNDLE_REALM);
        let (policy, warnings) = loaded.map_err(|errors| anyhow!(errors))?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let previous = shared.policy.current().policy.hash().map(Into::into);
        shared.policy.set_bundle(bundle, policy);
        shared.record(Event::Policy(PolicyRecord {
            error: None,
            ..shared.policy.record(previous, Some(BY))
        }));
        tracing::info!("the policy bundle {serial} is in force");
        shared.read_all_tools();
        shared.accept_all_from_bundle();
        shared.list_reviews.send_replace(());
        Ok(stored)
    }

    /// Once, however often the same bundle is fetched again.
    fn record_refusal(&mut self, shared: &Shared, why: String) {
        if self.refused.as_ref() == Some(&why) {
            return;
        }
        let record = shared.policy.record(None, Some(BY));
        shared.record(Event::Policy(PolicyRecord {
            previous: record.policy.clone(),
            error: Some(why.clone()),
            ..record
        }));
        self.refused = Some(why);
    }

    fn report(&self, shared: &Shared, error: Option<String>) {
        let mut status = shared.bundle_status.lock();
        let status = status.get_or_insert_default();
        if let Some(why) = &error
            && status.error != error
        {
            tracing::warn!("the published policy bundle is not in force: {why}");
        }
        status.key = self.trusted_key();
        status.polled = Some(Timestamp::now());
        status.failures += u64::from(error.is_some());
        status.error = error;
        shared.bundle_polled.notify_all();
    }
}

impl Engine {
    /// Returns once the first poll has ended, or at once if the settings ask for no bundle.
    pub(crate) fn wait_for_first_poll(&self, patience: Duration) {
        self.0.bundle_polled.wait_while_for(
            &mut self.0.bundle_status.lock(),
            |status| status.as_ref().is_some_and(|it| it.polled.is_none()),
            patience,
        );
    }

    /// `None` unless the settings ask for bundles.
    pub(crate) fn bundle_status(&self) -> Option<BundleStatus> {
        let status = self.0.bundle_status.lock().clone()?;
        let bundle = self.bundle();
        Some(BundleStatus {
            serial: bundle.as_ref().map(|it| it.serial),
            expires: bundle.map(|it| it.expires),
            ..status
        })
    }

    /// The one in force.
    pub fn bundle(&self) -> Option<Arc<Bundle>> {
        self.0.policy.current().bundle.clone()
    }
}

/// Hosts that started together must not keep asking together.
fn jittered(interval: Duration) -> Duration {
    interval.mul_f32(0.8 + fastrand::f32() / 5.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_spread_over_the_last_fifth_of_their_interval() {
        fastrand::seed(1);
        let mut by_second = [0; 20];
        for _ in 0..10_000 {
            by_second[jittered(Duration::from_secs(100)).as_secs() as usize - 80] += 1;
        }
        assert!(by_second.iter().all(|count| (400..600).contains(count)));
    }
}
