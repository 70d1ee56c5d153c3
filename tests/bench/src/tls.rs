//! The certificates of the hosted row.

#![expect(deprecated, reason = "ring is the provider that the gate uses")]

use std::fs;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::client::Resumption;
use rustls::crypto::ring::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::lab::Lab;

pub const HOST: &str = "mcp.vendor.test";
/// The server's key and certificate, which haproxy and mitmproxy show too.
const SITE: &str = "site.pem";

pub fn server_config() -> Result<Arc<ServerConfig>> {
    let chain = vec![CertificateDer::from_pem_file(SITE)?];
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(SITE)?)?;
    Ok(config.into())
}

/// Makes the server's certificate and mcpfence's. Returns a client's settings that trust both,
/// and the daemon's configuration.
pub fn prepare(lab: &Lab) -> Result<(Arc<ClientConfig>, String)> {
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -out - \
         -subj /CN=test -addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE"
    );
    let site = output(Command::new("openssl").args(request.split_whitespace()))?;
    fs::write(lab.file(SITE), &site)?;

    let dir = lab.file("certificates");
    let settings = format!("[hosted]\ninspect = ['{HOST}']\ncertificate_dir = {dir:?}");
    fs::write(lab.file("hosted.toml"), &settings)?;
    let mut create = Command::new(&lab.setup.mcpfence);
    create.args(["trust", "create", "--config"]);
    let ours = output(create.arg(lab.file("hosted.toml")))?;
    fs::write(dir.join("extra+roots.pem"), &site)?;

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(&[site, ours].concat()).flatten(),
    );
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok((config.into(), settings))
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(output.stdout)
}
