//! Connections to the fleet store.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use redis::{Client, ClientTlsConfig, RedisResult, ScriptInvocation, TlsCertificates};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::fleet_connection::FleetConnection;
use crate::engine::settings::Settings;
use crate::monitor::MonitorClient;

const MAX_IDLE_CONNECTIONS: usize = 16;

pub(crate) struct FleetStore {
    client: Client,
    monitor: Arc<MonitorClient>,
    pub timeout: Duration,
    idle: Mutex<Vec<FleetConnection>>,
}

impl FleetStore {
    pub(crate) fn new(
        url: &str,
        settings: &Settings,
        monitor: &Arc<MonitorClient>,
    ) -> Result<Self> {
        let mut client = Client::open(url).map_err(|error| {
            anyhow!("the fleet store must be a redis://, rediss:// or redis+unix:// URL: {error}")
        })?;
        let ca_file = settings.fleet_ca_file.as_deref();
        let tls = TlsCertificates {
            client_tls: identity(settings, monitor)?,
            root_cert: ca_file
                .map(|path| read_certificates(path, monitor))
                .transpose()?,
        };
        if tls.client_tls.is_some() || tls.root_cert.is_some() {
            client = Client::build_with_tls(url, tls)
                .map_err(|error| anyhow!("cannot use the fleet store's certificates: {error}"))?;
        }
        Ok(Self {
            client,
            monitor: monitor.clone(),
            timeout: Duration::from_millis(settings.fleet_timeout_ms),
            idle: Mutex::default(),
        })
    }

    /// Runs the script at most once: when its reply is lost, it may have charged all the same.
    pub(crate) fn send(
        &self,
        script: &ScriptInvocation<'_>,
        deadline: Instant,
    ) -> RedisResult<(usize, u64)> {
        let mut connection = match self.take_live() {
            Some(connection) => connection,
            None => FleetConnection::open(&self.client, &self.monitor, self.timeout)?,
        };
        // Past the deadline the call has been denied, and must not be charged.
        if Instant::now() >= deadline {
            self.keep(connection);
            return Err(io::Error::from(io::ErrorKind::TimedOut).into());
        }
        connection.set_timeout(self.timeout)?;
        let reply = script.invoke(connection.commands())?;
        self.keep(connection);
        Ok(reply)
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

/// Our certificate and its key, checked now so that a mistake does not wait for the first call.
fn identity(settings: &Settings, monitor: &MonitorClient) -> Result<Option<ClientTlsConfig>> {
    let (certificate_file, key_file) =
        match (&settings.fleet_certificate_file, &settings.fleet_key_file) {
            (Some(certificate_file), Some(key_file)) => (certificate_file, key_file),
            (None, None) => return Ok(None),
            _ => bail!("set both fleet_certificate_file and fleet_key_file, or neither"),
        };
    let client_cert = read_certificates(certificate_file, monitor)?;
    let client_key = monitor.read_file(key_file)?;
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

fn read_certificates(path: &Path, monitor: &MonitorClient) -> Result<Vec<u8>> {
    let pem = monitor.read_file(path)?;
    if CertificateDer::from_pem_slice(&pem).is_err() {
        bail!("{} holds no PEM certificate", path.display());
    }
    Ok(pem)
}
