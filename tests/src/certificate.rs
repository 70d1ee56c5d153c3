//! TLS for the servers that a test runs.

use std::path::PathBuf;

use crate::sandbox::Sandbox;
use crate::users::ROOT;

impl Sandbox {
    /// Writes `key.pem`, and `cert.pem` for 127.0.0.1, 10.0.0.1 and two `.test` names. Returns the latter, for
    /// `SSL_CERT_FILE`.
    pub fn certificate(&self) -> PathBuf {
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                    -keyout key.pem -out cert.pem -subj /CN=test \
                    -addext subjectAltName=IP:127.0.0.1,IP:10.0.0.1,DNS:mcp.vendor.test,DNS:other.test \
                    -addext basicConstraints=CA:FALSE";
        self.outside(ROOT).sh(make).success();
        self.path("cert.pem")
    }
}
