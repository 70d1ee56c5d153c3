//! Trust for one command under `run`, which changes nothing on the host.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use mcpfence_gate::config::ConfigSource;
use mcpfence_gate::hosted::certificates::extra_roots_file;
use pem::Pem;
use tempfile::TempDir;

use super::authority::HostCertificate;
use super::environment::{NEEDED, OVERRIDING};
use super::roots;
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
        let mut their_roots = roots::in_file(&extra_roots_file(&settings.certificate_dir)).concat();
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
        let found = rustls_native_certs::load_native_certs().certs.into_iter();
        let blocks = found.map(|it| Pem::new("CERTIFICATE", it.to_vec()));
        return blocks.map(|block| roots::encode(&block)).collect();
    }
    roots::in_file(std::env::var_os(variable).unwrap_or_default().as_ref()).concat()
}
