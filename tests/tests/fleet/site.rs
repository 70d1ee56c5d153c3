//! A real nginx, which serves bundles over TLS and stands before an OTLP endpoint.

use std::cell::Cell;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, SystemTime};

use mcpfence_tests::*;

use crate::key::{Key, Signed};

const CONFIG: &str = "
daemon off; master_process off; pid nginx.pid; events {}
http {
  log_format polls '$remote_addr $uri $status $sent_http_etag';
  access_log polls.log polls;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server {
    listen 8443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    root site;
    location / { if (-f $document_root/slow) { limit_rate 1; } }
    location /moved/ { rewrite ^/moved(.*)$ $1 redirect; }
    location /private/ { if ($http_x_key != open) { return 403; } rewrite ^/private(.*)$ $1 last; }
    location /v1/logs { access_log off; proxy_pass http://127.0.0.1:4318; }
  }
}";

pub struct Site {
    pub dir: PathBuf,
    pub certificate: PathBuf,
    actor: Actor,
    process: Option<Child>,
    published: Cell<u64>,
}

/// One request for the bundle.
#[derive(Debug)]
pub struct Poll {
    pub from: String,
    pub status: String,
    pub etag: String,
}

impl Site {
    pub fn new(sandbox: &Sandbox) -> Self {
        sandbox.write("nginx.conf", CONFIG);
        let mut site = Self {
            dir: sandbox.shared_dir("site"),
            certificate: sandbox.certificate(),
            actor: sandbox.outside(ROOT),
            process: None,
            published: Cell::new(0),
        };
        site.start();
        site
    }

    pub fn start(&mut self) {
        let mut nginx = self.actor.command("nginx");
        nginx.args(["-e", "logs/nginx", "-c", "nginx.conf", "-p"]);
        self.process = Some(nginx.arg(self.dir.parent().unwrap()).spawn().unwrap());
        wait_until("nginx to listen", || {
            TcpStream::connect("127.0.0.1:8443").is_ok()
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub fn is_sending_the_bundle(&self) -> bool {
        let open = fs::read_dir(format!("/proc/{}/fd", self.process.as_ref().unwrap().id()));
        let mut open = open
            .unwrap()
            .flatten()
            .flat_map(|it| fs::read_link(it.path()));
        open.any(|it| it.ends_with("policy.bundle"))
    }

    /// The `[bundle]` section of a host that trusts these keys.
    pub fn settings(&self, keys: &[&Key]) -> String {
        let keys = Vec::from_iter(keys.iter().map(|key| &key.public));
        format!(
            "[bundle]\nurl = 'https://127.0.0.1:8443/policy.bundle'\npoll_seconds = 1\n\
             keys = {keys:?}\nca_file = {:?}\n",
            self.certificate
        )
    }

    /// Gives the bundle's ETag.
    pub fn publish(&self, signed: &Signed) -> String {
        // nginx makes an ETag of the second and the size, and a test is quicker than that.
        self.published.set(self.published.get() + 1);
        let second = self.published.get();
        let draft = self.dir.join("draft");
        for (name, text) in [
            ("policy.bundle.minisig", &signed.signature),
            ("policy.bundle", &signed.bundle),
        ] {
            fs::write(&draft, text).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            File::open(&draft).unwrap().set_modified(time).unwrap();
            fs::rename(&draft, self.dir.join(name)).unwrap();
        }
        format!("{second:x}-{:x}", signed.bundle.len())
    }

    pub fn polls(&self) -> Vec<Poll> {
        let log = fs::read_to_string(self.dir.with_file_name("polls.log")).unwrap();
        let mut polls = Vec::new();
        for line in log.lines() {
            if let [from, "/policy.bundle", status, etag] = Vec::from_iter(line.split(' '))[..] {
                polls.push(Poll {
                    from: from.into(),
                    status: status.into(),
                    etag: etag.replace("\\x22", ""),
                });
            }
        }
        polls
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
    }
}

#[track_caller]
pub fn wait_for_serial(daemon: &Daemon, serial: u64) {
    wait_until(&format!("the bundle {serial}"), || {
        let bundle = &daemon.status()["bundle"];
        bundle["serial"] == serial && bundle["error"].is_null()
    });
}

#[track_caller]
pub fn wait_for_problem(daemon: &Daemon, part: &str) {
    wait_until(&format!("the problem `{part}`"), || {
        daemon.status()["problems"].to_string().contains(part)
    });
}
