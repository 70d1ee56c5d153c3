//! The three ways to install.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::retire::assert_only_the_trail_is_left;
use crate::host::{
    alice, assert_says, exists, exits, kernel_leftovers, root, run, shell, wait_for_none,
};
use crate::service::{self, POLICY, POLICY_FILE};
use crate::session::{Reply, Session};
use crate::trail::Trail;

pub fn the_package_governs_new_and_running_servers() {
    service::absent();
    let trail = Trail::from_now();
    let mut older = Session::on("sockets");
    older.assert_works_ungoverned();

    run("dpkg --install mcpfence.deb");

    assert_eq!(service::property("ActiveState"), "active");
    assert_eq!(service::property("UnitFileState"), "enabled");
    assert!(exists("/usr/share/man/man1/mcpfence-audit.1.gz"));
    assert!(exists("/usr/share/bash-completion/completions/mcpfence"));
    let mut observed = Session::open();
    assert_eq!(observed.call("forbidden"), Reply::Allowed);

    fs::write(POLICY_FILE, POLICY).unwrap();
    run("systemctl reload mcpfence");

    older.assert_governed();
    observed.assert_governed();
    let newer = Session::governed("pipes");
    assert_says(
        &exits(0, &mut alice("mcpfence audit --verdict deny")),
        "forbidden",
    );
    assert_says(&run("mcpfence sessions"), "alice");
    let since_adoption = older.close().split_off(2);
    trail.assert_records(&[since_adoption, observed.close(), newer.close()].concat());
}

pub fn the_tarball_installs_upgrades_and_uninstalls() {
    service::absent();
    // As a download would be: in a folder of the user's.
    run("install -d -o alice /home/alice");
    exits(
        0,
        &mut alice("tar -xzf mcpfence.tar.gz --strip-components 1 -C /home/alice"),
    );
    let install = "/home/alice/mcpfence install";
    assert_says(&exits(2, &mut alice(install)), "sudo");

    assert_says(&run(install), "allowed and recorded");

    let binary = fs::metadata("/usr/local/bin/mcpfence").unwrap();
    assert_eq!((binary.uid(), binary.mode() & 0o7777), (0, 0o755));
    assert_says(&fs::read_to_string("/etc/group").unwrap(), "mcpfence:");
    assert_eq!(service::property("UnitFileState"), "enabled");
    assert_says(
        &exits(1, &mut root("dpkg --install mcpfence.deb")),
        "mcpfence uninstall",
    );
    fs::write(POLICY_FILE, POLICY).unwrap();
    run("systemctl reload mcpfence");
    let mut session = Session::governed("pipes");

    let before = service::pid();
    run(install);
    assert_ne!(service::pid(), before);
    session.assert_governed();

    fs::remove_file(POLICY_FILE).unwrap();
    assert_says(&run("mcpfence uninstall"), "Kept the audit trail");
    session.assert_works_ungoverned();
    session.close();
    assert_only_the_trail_is_left();
}

/// Debian's rpm knows nothing of the installed packages, so their versions are not checked here.
pub fn the_rpm_installs_upgrades_and_uninstalls() {
    service::absent();
    let files = run("rpm --query --list --package mcpfence.rpm");
    let in_deb = shell("dpkg-deb --fsys-tarfile mcpfence.deb | tar -t | grep -v '/$'");
    for file in in_deb.lines().map(|line| line.trim_start_matches('.')) {
        let file = file.replace("vendor-completions", "site-functions");
        assert_says(&files, &file.replace("copyright", "LICENSE"));
    }

    run("rpm --install --nodeps mcpfence.rpm");
    assert_eq!(service::property("UnitFileState"), "enabled");
    assert_eq!(
        run("stat --format %U:%a /etc/mcpfence/config.toml"),
        "root:600\n"
    );
    fs::write(POLICY_FILE, POLICY).unwrap();
    run("systemctl reload mcpfence");
    let mut session = Session::governed("pipes");

    let before = service::pid();
    run("rpm --upgrade --nodeps upgrade.rpm");
    assert_ne!(service::pid(), before);
    session.assert_governed();

    run("rpm --erase mcpfence");
    session.assert_works_ungoverned();
    session.close();
    assert!(!exists("/usr/bin/mcpfence"));
    assert_eq!(service::property("LoadState"), "not-found");
    wait_for_none(kernel_leftovers);
    service::absent();
}
