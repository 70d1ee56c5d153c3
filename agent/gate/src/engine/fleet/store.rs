//! Connections to the fleet store.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use redis::{Client, ClientTlsConfig, ConnectionLike, RedisResult, TlsCertificates};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::connection::FleetConnection;
use super::sentinels::Sentinels;
use crate::engine::settings::Settings;
use crate::monitor::MonitorClient;

const MAX_IDLE_CONNECTIONS: usize = 16;

pub(crate) struct FleetStore {
    client: Client,
    sentinels: Option<Sentinels>,
    /// Absent in a command, which opens files and sockets itself.
    monitor: Option<Arc<MonitorClient>>,
    pub timeout: Duration,
    idle: Mutex<Vec<FleetConnection>>,
}

impl FleetStore {
    pub(crate) fn new(
        url: &str,
        settings: &Settings,
        monitor: Option<Arc<MonitorClient>>,
    ) -> Result<Self> {
        let ca_file = settings.fleet_ca_file.as_deref();
        let tls = TlsCertificates {
            client_tls: identity(settings, monitor.as_deref())?,
            root_cert: ca_file
                .map(|path| read_certificates(path, monitor.as_deref()))
                .transpose()?,
        };
        let mut sentinels = Vec::new();
        for url in &settings.fleet_sentinels {
            // A store with TLS may be watched by Sentinels without.
            let tls = Some(&tls).filter(|_| url.starts_with("rediss"));
            sentinels.push(client("each of fleet_sentinels", url, tls)?);
        }
        Ok(Self {
            client: client("the fleet store", url, Some(&tls))?,
            sentinels: Sentinels::new(sentinels),
            monitor,
            timeout: Duration::from_millis(settings.fleet_timeout_ms),
            idle: Mutex::default(),
        })
    }

    /// Runs `commands` at most once: when a reply is lost, they may have run all the same.
    pub(crate) fn send<T>(
        &self,
        commands: impl FnOnce(&mut dyn ConnectionLike) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut connection = match (self.take_live(), &self.sentinels) {
            (Some(connection), _) => connection,
            (None, Some(sentinels)) => sentinels.connect(&self.client, self.timeout)?,
            (None, None) => {
                FleetConnection::open(&self.client, self.monitor.as_deref(), self.timeout)?
            }
        };
        connection.set_timeout(self.timeout)?;
        let reply = commands(connection.commands());
        if reply.is_ok() {
            self.keep(connection);
        } else if let Some(sentinels) = &self.sentinels {
            // They all lead to a server that may no longer be the primary.
            self.idle.lock().clear();
            sentinels.prefer_another();
        }
        reply
    }

    /// An idle connection that has just answered. A firewall or a failover can drop one without a
    /// word, so the check leaves half of the call's time for a new one.
    fn take_live(&self) -> Option<FleetConnection> {
        let mut connection = self.idle.lock().pop()?;
        connection.set_timeout(self.timeout / 2).ok()?;
        // Unlike PING, this is a command that the store's account needs anyway.
        if redis::cmd("TIME").exec(connection.commands()).is_ok() {
            return Some(connection);
        }
        // The others have been idle for longer still.
        self.idle.lock().clear();
        None
    }

    fn keep(&self, connection: FleetConnection) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }
}

fn client(what: &str, url: &str, tls: Option<&TlsCertificates>) -> Result<Client> {
    let plain = Client::open(url).map_err(|error| {
        anyhow!("{what} must be a redis://, rediss:// or redis+unix:// URL: {error}")
    })?;
    match tls {
        Some(tls) if tls.client_tls.is_some() || tls.root_cert.is_some() => {
            Client::build_with_tls(url, tls.clone())
                .map_err(|error| anyhow!("cannot use the fleet store's certificates: {error}"))
        }
        _ => Ok(plain),
    }
}

fn read_file(path: &Path, monitor: Option<&MonitorClient>) -> Result<Vec<u8>> {
    match monitor {
        Some(monitor) => monitor.read_file(path),
        None => fs::read(path).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Our certificate and its key, checked now so that a mistake does not wait for the first call.
fn identity(
    settings: &Settings,
    monitor: Option<&MonitorClient>,
) -> Result<Option<ClientTlsConfig>> {
    let (certificate_file, key_file) =
        match (&settings.fleet_certificate_file, &settings.fleet_key_file) {
            (Some(certificate_file), Some(key_file)) => (certificate_file, key_file),
            (None, None) => return Ok(None),
            _ => bail!("set both fleet_certificate_file and fleet_key_file, or neither"),
        };
    let client_cert = read_certificates(certificate_file, monitor)?;
    let client_key = read_file(key_file, monitor)?;
    // The parser's own message may quote a line of the key.
    let Ok(key) = PrivateKeyDer::from_pem_slice(&client_key) else {
        bail!(
            "{} holds no unencrypted PEM private key",
            key_file.display()
        );
    };
    let chain = vec![CertificateDer::from_pem_slice(&client_cert)?];
    let provider = crate::crypto::provider();
    rustls::sign::CertifiedKey::from_der(chain, key, &provider).with_context(|| {
        format!(
            "cannot use {} with the key {}",
            certificate_file.display(),
            key_file.display()
        )
    })?;
    Ok(Some(ClientTlsConfig {
        client_cert,
        client_key,
    }))
}

fn read_certificates(path: &Path, monitor: Option<&MonitorClient>) -> Result<Vec<u8>> {
    let pem = read_file(path, monitor)?;
    if CertificateDer::from_pem_slice(&pem).is_err() {
        bail!("{} holds no PEM certificate", path.display());
    }
    Ok(pem)
}
