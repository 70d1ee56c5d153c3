//! Finds what a server's baseline depends on. This can hang on a dead mount.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use mcpfence_link::confine::ServerSetup;
use mcpfence_link::process::ProcessKey;

use crate::host::homes::variable;
use crate::host::paths;
use crate::sys::procfs::{self, Status};

const CERTIFICATE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE=",
    "SSL_CERT_DIR=",
    "NODE_EXTRA_CA_CERTS=",
    "REQUESTS_CA_BUNDLE=",
    "CURL_CA_BUNDLE=",
    "GIT_SSL_CAINFO=",
];
const MAX_NAME_SERVERS: usize = 8;
const MAX_PYTHON_SITES: usize = 16;

pub(crate) fn of(server: ProcessKey) -> Option<ServerSetup> {
    let environment = procfs::environment(server.pid).unwrap_or_default();
    let certificates = CERTIFICATE_VARIABLES.iter();
    let program = procfs::link(server.pid, "exe").ok()?;
    let is_python = program.file_name()?.as_encoded_bytes().starts_with(b"py");
    Some(ServerSetup {
        inner_pid: Status::of(server.pid).ok()?.pids.last()?.unsigned_abs(),
        certificates: certificates
            .filter_map(|name| variable(&environment, name))
            .collect(),
        python_sites: if is_python {
            python_sites(server)
        } else {
            Vec::new()
        },
        search_path: variable(&environment, "PATH="),
        name_servers: paths::as_process(server, |root| {
            let text = root.read("/etc/resolv.conf", 64 << 10).unwrap_or_default();
            Some(name_servers(&String::from_utf8_lossy(&text)))
        })?,
    })
}

/// A `.pth` file can bring in another environment's packages, as under `uv run --with`.
fn python_sites(server: ProcessKey) -> Vec<String> {
    let mappings = procfs::mappings(server.pid).unwrap_or_default();
    let paths = mappings
        .lines()
        .filter_map(|line| line.get(line.find('/')?..));
    let sites = paths.filter_map(|path| Some(path.split_once("/site-packages/")?.0));
    let sites = BTreeSet::from_iter(sites)
        .into_iter()
        .take(MAX_PYTHON_SITES);
    sites.map(|site| format!("{site}/site-packages")).collect()
}

/// With none named, the C library asks this host.
fn name_servers(resolv_conf: &str) -> Vec<IpAddr> {
    let named = resolv_conf.lines().filter_map(|line| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        address.split('%').next()?.parse().ok()
    });
    let named: Vec<IpAddr> = named.take(MAX_NAME_SERVERS).collect();
    if named.is_empty() {
        vec![Ipv4Addr::LOCALHOST.into()]
    } else {
        named
    }
}
