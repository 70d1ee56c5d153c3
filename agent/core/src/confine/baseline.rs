//! What every confined server may reach, so that its runtime stays alive.
//!
//! It may write `/dev/null` and `/dev/zero`, and read:
//!
//! - `/lib`, and `lib` and `share` in `/usr` and `/usr/local`;
//! - the system's certificates, and those that its variables name;
//! - the files in `/etc` and `/run` for DNS, accounts, time zones and the loader;
//! - the random devices, its own `/proc` folder, and the figures of CPUs, memory and cgroups;
//! - its program and script, the `lib` beside a `bin` that holds its interpreter, its Python
//!   environment, and each `node_modules` above its script.
//!
//! It may also list a folder that its command line names, if a listed path is inside it. The
//! filesystem server cannot make a file without that.

use std::path::Path;

use crate::lexical::{below, tidy};
use crate::naming::Launch;

const READ: &str = "/usr/lib /usr/lib64 /usr/share /usr/local/lib /usr/local/share /lib /lib64 \
    /etc/ld.so.cache /etc/localtime /etc/timezone /etc/locale.alias /etc/mime.types /etc/os-release \
    /etc/passwd /etc/group \
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/pki/ca-trust /etc/pki/tls/certs \
    /etc/pki/tls/openssl.cnf /etc/ca-certificates /etc/crypto-policies \
    /etc/resolv.conf /etc/hosts /etc/host.conf /etc/nsswitch.conf /etc/gai.conf /etc/services \
    /etc/protocols /run/systemd/resolve /run/resolvconf \
    /dev/random /dev/urandom \
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/sys/vm /sys/devices/system/cpu /sys/fs/cgroup \
    /sys/kernel/mm";
const WRITE: &str = "/dev/null /dev/zero";

/// Where packages are, for a server whose own are not known.
const SIGNS_OF_CODE: [&str; 4] = [
    "/node_modules/",
    "-packages/",
    "/lib/python3",
    "/pyvenv.cfg",
];

pub fn read() -> impl Iterator<Item = &'static str> {
    READ.split_ascii_whitespace()
}

pub fn write() -> impl Iterator<Item = &'static str> {
    WRITE.split_ascii_whitespace()
}

pub fn looks_like_code(path: &str) -> bool {
    SIGNS_OF_CODE.iter().any(|sign| path.contains(sign))
}

/// A server's interpreter and packages. No folder that merely holds its script is among them.
pub fn own_code(
    launch: &Launch,
    script: Option<&str>,
    search_path: Option<&str>,
    home: Option<&str>,
) -> Vec<String> {
    let mut paths = vec![launch.program.clone()];
    paths.extend(libraries_beside(&launch.program));
    let name = launch.program.rsplit('/').next().unwrap_or_default();
    if name.starts_with("py") {
        // A virtual environment's interpreter is a link that leads out of it.
        let called = launch.command_line.first().map_or("", String::as_str);
        if called.contains('/') {
            let called = Path::new(&launch.directory).join(called);
            paths.extend(libraries_beside(&tidy(&called.to_string_lossy())));
        } else if let Some(first) = search_path.and_then(|it| it.split(':').next()) {
            paths.extend(libraries_beside(&format!("{first}/{called}")));
        }
        paths.extend(home.map(|home| format!("{home}/.local/lib/{name}")));
    }
    if let Some(script) = script {
        paths.push(script.to_owned());
        if name.starts_with("py") {
            paths.extend(libraries_beside(script));
        } else if script != launch.program || script.contains("/node_modules/") {
            // Node looks for a package in each folder above the script.
            let outside = script.split("/node_modules/").next().unwrap_or(script);
            let folders = Path::new(outside).ancestors();
            paths.extend(folders.map(|it| it.join("node_modules").to_string_lossy().into_owned()));
        }
    }
    paths.retain(|path| is_narrow(path, home));
    paths.sort();
    paths.dedup();
    paths
}

/// Whether a path that the server's user has chosen may join the baseline.
pub fn is_narrow(path: &str, home: Option<&str>) -> bool {
    path.starts_with('/') && below(&tidy(path), home.unwrap_or("/")).is_none()
}

/// For a program in a folder called `bin`.
fn libraries_beside(program: &str) -> Vec<String> {
    let Some((prefix, _)) = program
        .rsplit_once("/bin/")
        .filter(|it| !it.1.contains('/'))
    else {
        return Vec::new();
    };
    ["lib", "lib64", "pyvenv.cfg"]
        .map(|it| format!("{prefix}/{it}"))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reaches(program: &str, called: &str, script: Option<&str>, path: &str) -> bool {
        let launch = Launch {
            program: program.into(),
            command_line: vec![called.into()],
            directory: "/h/app".into(),
        };
        let own = own_code(&launch, script, Some("/h/env/bin:/usr/bin"), Some("/h"));
        let is_above = |top: &str| below(top, path).is_some();
        own.iter().any(|it| is_above(it)) || read().chain(write()).any(is_above)
    }

    #[test]
    fn no_variable_gives_away_the_home_or_what_is_above_it() {
        for path in ["/", "/h", "/h/", "/h/certs/..", "certs"] {
            assert!(!is_narrow(path, Some("/h")), "{path}");
        }
        assert!(!is_narrow("/", None) && is_narrow("/h/certs", Some("/h")));
    }

    #[test]
    fn a_server_keeps_its_code_and_gets_no_home_no_project_and_no_other_program() {
        let node = "/h/.nvm/v22/bin/node";
        let python = "/usr/bin/python3.11";
        for (program, called, script, own) in [
            (
                node,
                "node",
                Some("/h/app/node_modules/a/x.js"),
                "/h/app/node_modules/b/y.js",
            ),
            (
                node,
                "node",
                Some("/h/app/dist/x.js"),
                "/h/app/node_modules/b/y.js",
            ),
            (node, "node", Some("/h/x.js"), "/h/.nvm/v22/lib/libnode.so"),
            (
                python,
                ".venv/bin/python",
                None,
                "/h/app/.venv/lib/python3.11/site-packages/a.py",
            ),
            (
                python,
                "python",
                Some("/tmp/x.py"),
                "/h/env/lib/python3.11/site-packages/a.py",
            ),
            (
                "/h/bin/server",
                "server",
                Some("/h/bin/server"),
                "/h/bin/server",
            ),
        ] {
            assert!(reaches(program, called, script, own), "{own}");
            for other in [
                "/h/.ssh/key",
                "/h/app/.env",
                "/tmp/a",
                "/usr/bin/curl",
                "/etc/shadow",
                "/etc/ssl/private/a",
            ] {
                assert!(
                    !reaches(program, called, script, other),
                    "{script:?} {other}"
                );
            }
        }
    }
}
