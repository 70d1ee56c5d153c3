//! The files with which an inspected host's TLS is ended, and the roots that its server must have.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::crypto;
use crate::monitor::MonitorClient;

/// The start of the common name of each of our roots.
pub const ROOT_NAME: &str = "mcpfence local root";
/// A host's file opens with this, a blank and the time at which its certificates expire. Then come
/// the leaf's key, the leaf, the intermediate and the root.
pub const FORMAT_LINE: &str = "# mcpfence certificate, format 1, expires";

pub(super) const HTTP_1: &[u8] = b"http/1.1";

pub fn host_file(dir: &Path, host: &str) -> PathBuf {
    dir.join(format!("{host}.pem"))
}

/// Roots for the real servers, beside the system's. No host can have this name.
pub fn extra_roots_file(dir: &Path) -> PathBuf {
    dir.join("extra+roots.pem")
}

pub fn expiry(file: &str) -> Result<Timestamp> {
    let line = file.lines().next().unwrap_or_default();
    let time = line.strip_prefix(FORMAT_LINE);
    Ok(time
        .context("it is not a certificate file of format 1")?
        .trim()
        .parse()?)
}

fn is_our_root(certificate: &[u8]) -> bool {
    memchr::memmem::find(certificate, ROOT_NAME.as_bytes()).is_some()
}

pub(crate) struct Certificates {
    monitor: Arc<MonitorClient>,
    dir: PathBuf,
    /// By host, with the file that each came from.
    toward_clients: Mutex<HashMap<String, (String, Arc<ServerConfig>)>>,
    /// Made on first use: the system's roots take memory.
    toward_servers: Mutex<Option<Arc<ClientConfig>>>,
}

impl Certificates {
    pub fn new(monitor: Arc<MonitorClient>, dir: PathBuf) -> Self {
        Self {
            monitor,
            dir,
            toward_clients: Mutex::default(),
            toward_servers: Mutex::default(),
        }
    }

    /// The file is read each time, so that `trust install` and `trust remove` need no restart.
    pub fn toward_clients(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let path = host_file(&self.dir, host);
        let file = String::from_utf8(self.monitor.read_file(&path)?)?;
        let shown = path.display();
        let expires = expiry(&file).with_context(|| format!("cannot use {shown}"))?;
        ensure!(Timestamp::now() < expires, "{shown} has expired");
        let mut known = self.toward_clients.lock();
        if let Some((_, config)) = known.get(host).filter(|(source, _)| *source == file) {
            return Ok(config.clone());
        }
        let config =
            server_config(file.as_bytes()).with_context(|| format!("cannot use {shown}"))?;
        known.insert(host.to_owned(), (file, config.clone()));
        Ok(config)
    }

    pub fn toward_servers(&self) -> Result<Arc<ClientConfig>> {
        let mut known = self.toward_servers.lock();
        if let Some(config) = &*known {
            return Ok(config.clone());
        }
        let extra = self.monitor.read_file(&extra_roots_file(&self.dir));
        let mut certificates = rustls_native_certs::load_native_certs().certs;
        certificates.extend(CertificateDer::pem_slice_iter(&extra.unwrap_or_default()).flatten());
        // Whoever has a leaf's key must not pass for the real server.
        certificates.retain(|it| !is_our_root(it));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        ensure!(
            !roots.is_empty(),
            "this system has no roots to check the real server with"
        );
        let mut config = ClientConfig::builder_with_provider(crypto::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1.to_vec()];
        // A ticket would tie one user's connection to another's.
        config.resumption = Resumption::disabled();
        Ok(known.insert(config.into()).clone())
    }
}

fn server_config(file: &[u8]) -> Result<Arc<ServerConfig>> {
    let mut chain = CertificateDer::pem_slice_iter(file).collect::<Result<Vec<_>, _>>()?;
    // A client has the root, or has no use for it.
    chain.pop();
    let mut config = ServerConfig::builder_with_provider(crypto::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(file)?)?;
    config.alpn_protocols = vec![HTTP_1.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config.into())
}
