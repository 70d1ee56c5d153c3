//! The RPM package. It has the files of the Debian package, and runs its scripts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{CONFIG, Contents, DESCRIPTION, OLDEST_SYSTEMD, SUMMARY, copy};
use crate::shell::{self, root};

/// Each section, the Debian script that it runs, and how it gets dpkg's word from rpm's argument,
/// which counts the versions that will be installed.
const SCRIPTS: [(&str, &str, &str); 4] = [
    ("pre", "preinst", r#"[ "$1" != 1 ] || set -- install"#),
    ("post", "postinst", "set -- configure"),
    ("preun", "prerm", r#"[ "$1" != 0 ] || set -- remove"#),
    ("postun", "postrm", r#"[ "$1" != 0 ] || set -- remove"#),
];

/// Writes the package into `out` and returns its path.
pub fn pack(contents: &Contents, version: &str, out: &Path) -> Result<PathBuf> {
    shell::apt_install(&["rpm"])?;
    let stage = contents.installed_tree()?;
    let work = tempfile::tempdir()?;
    let spec_file = work.path().join("mcpfence.spec");
    fs::write(&spec_file, spec(contents, version, stage.path())?)?;

    let machine = contents.arch.machine();
    let mut rpmbuild = Command::new("rpmbuild");
    rpmbuild.args(["-bb", "--quiet", "--target", &format!("{machine}-linux")]);
    for folder in ["_topdir", "_dbpath"] {
        rpmbuild.arg(format!("--define={folder} {}", work.path().display()));
    }
    shell::output(rpmbuild.arg(&spec_file))?;
    let name = format!("mcpfence-{version}-1.{machine}.rpm");
    let built = work.path().join("RPMS").join(machine).join(&name);
    copy(&built, &out.join(&name))?;
    Ok(out.join(name))
}

fn spec(contents: &Contents, version: &str, stage: &Path) -> Result<String> {
    let glibc = contents.glibc()?;
    let stage = stage.display();
    let mut spec = format!(
        "%global __os_install_post %{{nil}}
%global _build_id_links none
%global _binary_payload w6.gzdio
Name: mcpfence
Version: {version}
Release: 1
Summary: {SUMMARY}
License: Apache-2.0
AutoReqProv: no
Requires: glibc >= 2.{glibc}, libgcc_s.so.1()(64bit), systemd >= {OLDEST_SYSTEMD}
Requires(post): /usr/sbin/useradd

%description
{DESCRIPTION}

%install
cp -aT '{stage}' %{{buildroot}}

%files
%defattr(-,root,root,-)
%dir /etc/mcpfence
%dir /etc/mcpfence/policy.d
%config(noreplace) /{CONFIG}
/usr/bin/mcpfence
/usr/lib/systemd/system/mcpfence.service
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/mcpfence
%doc /usr/share/man/man1/*
"
    );
    for (section, script, translation) in SCRIPTS {
        let script = fs::read_to_string(root().join("systemd/deb").join(script))?;
        spec += &format!("\n%{section}\n{translation}\n{}", script.replace('%', "%%"));
    }
    Ok(spec)
}
