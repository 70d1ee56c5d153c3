//! The distribution's store of roots.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::install::tool;

pub(super) struct SystemStore {
    anchors: &'static str,
    update: &'static str,
    /// What `update` writes.
    pub bundle: &'static str,
}

/// Debian and Ubuntu; Fedora and RHEL; SUSE; Arch.
const STORES: [SystemStore; 4] = [
    SystemStore {
        anchors: "/usr/local/share/ca-certificates",
        update: "update-ca-certificates",
        bundle: "/etc/ssl/certs/ca-certificates.crt",
    },
    SystemStore {
        anchors: "/etc/pki/ca-trust/source/anchors",
        update: "update-ca-trust",
        bundle: "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    },
    SystemStore {
        anchors: "/etc/pki/trust/anchors",
        update: "update-ca-certificates",
        bundle: "/etc/ssl/ca-bundle.pem",
    },
    SystemStore {
        anchors: "/etc/ca-certificates/trust-source/anchors",
        update: "update-ca-trust",
        bundle: "/etc/ssl/certs/ca-certificates.crt",
    },
];

/// Where the stores take roots from, beside their folders of anchors.
const OTHER_SOURCES: [&str; 2] = ["/usr/share/ca-certificates", "/etc/pki/ca-trust/source"];

impl SystemStore {
    pub fn find() -> Result<&'static Self> {
        let mut stores = STORES.iter();
        let found =
            stores.find(|it| Path::new(it.anchors).is_dir() && Path::new(it.bundle).exists());
        found.context("this system has no store of roots that mcpfence knows: install the package ca-certificates")
    }

    pub fn anchor(&self, host: &str) -> PathBuf {
        Path::new(self.anchors).join(format!("mcpfence-{host}.crt"))
    }

    /// Such a file must keep to one root, and ours would outlive their anchors in it.
    pub fn takes_roots_from(&self, file: &Path) -> bool {
        let mut sources = OTHER_SOURCES.iter().chain([&self.anchors]);
        sources.any(|dir| file.starts_with(dir))
    }

    /// Debian's program leaves a dead link where an anchor has gone, unless it starts afresh.
    pub fn update(&self, after_removal: bool) -> Result<()> {
        if after_removal && self.update == "update-ca-certificates" {
            tool::run(self.update, &["--fresh"])
        } else {
            tool::run(self.update, &[])
        }
    }
}
