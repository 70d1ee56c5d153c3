//! Further hosts for a test, as network namespaces.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

use crate::actor::run;
use crate::sandbox::search_path;

pub struct Network {
    namespace: File,
}

impl Network {
    /// The namespace that this thread is in.
    pub fn current() -> Self {
        Self {
            namespace: File::open("/proc/thread-self/ns/net").unwrap(),
        }
    }

    /// A new one with only loopback.
    pub(crate) fn new() -> Self {
        Self::current().within(|| {
            enter_new();
            Self::current()
        })
    }

    /// Sockets made and processes started by `job` belong to this namespace.
    pub fn within<T>(&self, job: impl FnOnce() -> T) -> T {
        let home = Self::current();
        setns(&self.namespace, CloneFlags::CLONE_NEWNET).unwrap();
        let result = job();
        setns(&home.namespace, CloneFlags::CLONE_NEWNET).unwrap();
        result
    }

    /// Joins this namespace to the thread's own by a cable. Addresses are as in `10.0.0.1/24`.
    pub fn link(&self, our_address: &str, its_address: &str) {
        let device = format!("veth{:08x}", fastrand::u32(..));
        let (pid, fd) = (std::process::id(), self.namespace.as_raw_fd());
        ip(&format!(
            "link add {device} type veth peer name {device} netns /proc/{pid}/fd/{fd}"
        ));
        let bring_up = |address| {
            ip(&format!("address add {address} dev {device}"));
            ip(&format!("link set {device} up"));
        };
        bring_up(our_address);
        self.within(|| bring_up(its_address));
    }
}

pub(crate) fn enter_new() {
    unshare(CloneFlags::CLONE_NEWNET).expect("cannot make a network namespace");
    ip("link set lo up");
}

fn ip(words: &str) {
    let mut ip = Command::new("ip");
    run(ip.env("PATH", search_path()).args(words.split(' '))).success();
}
