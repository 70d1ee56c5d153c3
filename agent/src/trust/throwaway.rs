//! Trust for one command under `run`, which changes nothing on the host.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use mcpfence_gate::config::ConfigSource;
use mcpfence_gate::hosted::certificates::extra_roots_file;
use pem::{EncodeConfig, LineEnding, Pem};
use tempfile::TempDir;

use super::authority::HostCertificate;
use super::environment::{NEEDED, OVERRIDING};
use crate::install::files;

/// Its files go when it is dropped.
pub(crate) struct ThrowawayTrust {
    dir: TempDir,
    variables: Vec<&'static str>,
}

impl ThrowawayTrust {
    /// Points `config` at new certificates. `None` if no host is inspected.
    pub fn create(config: &mut ConfigSource) -> Result<Option<Self>> {
        let settings = config.parse()?.hosted;
        if settings.inspect.is_empty() {
            return Ok(None);
        }
        let dir =
            TempDir::with_prefix("mcpfence-trust-").context("cannot make a temporary folder")?;
        fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
        let mut our_roots = String::new();
        for host in settings.inspected_hosts() {
            let certificate = HostCertificate::generate(host)?;
            certificate.write(dir.path())?;
            our_roots += certificate.root();
        }

        let mut variables = NEEDED.to_vec();
        variables.extend(
            OVERRIDING
                .into_iter()
                .filter(|it| std::env::var_os(it).is_some()),
        );
        // The real server may have any root that the command would have trusted.
        let mut their_roots =
            certificates_in(fs::read(extra_roots_file(&settings.certificate_dir)));
        for variable in &variables {
            let own = roots_of(variable);
            let joined = format!("{own}{our_roots}");
            files::place(&dir.path().join(variable), joined.as_bytes(), 0o644)?;
            their_roots += &own;
        }
        files::place(&extra_roots_file(dir.path()), their_roots.as_bytes(), 0o600)?;
        config.use_certificates_in(dir.path().to_owned());
        Ok(Some(Self { dir, variables }))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let names = self.variables.iter();
        names.map(|name| (*name, self.dir.path().join(name).into()))
    }
}

/// What the variable gives a client now, in PEM.
fn roots_of(variable: &str) -> String {
    if variable == "SSL_CERT_FILE" {
        // This follows the variable if it is set, and is the system's store if not.
        let roots = rustls_native_certs::load_native_certs().certs.into_iter();
        return encode(
            roots
                .map(|it| Pem::new("CERTIFICATE", it.to_vec()))
                .collect(),
        );
    }
    certificates_in(fs::read(std::env::var_os(variable).unwrap_or_default()))
}

/// Root has read the file, so nothing else in it may reach the command.
fn certificates_in(file: std::io::Result<Vec<u8>>) -> String {
    let mut blocks = pem::parse_many(file.unwrap_or_default()).unwrap_or_default();
    blocks.retain(|block| block.tag().ends_with("CERTIFICATE"));
    encode(blocks)
}

fn encode(blocks: Vec<Pem>) -> String {
    pem::encode_many_config(&blocks, EncodeConfig::new().set_line_ending(LineEnding::LF))
}
