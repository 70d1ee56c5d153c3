//! Opens the paths of a server's layers, with that server's rights. This can hang on a dead mount.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mcpfence_link::confine::Layer;
use mcpfence_link::process::ProcessKey;

use crate::host::paths::{self, Root};
use crate::sys::landlock::{Grant, Landlock};

/// Landlock's own limit.
const MAX_LAYERS: usize = 16;
const MAX_PATHS: usize = 4096;

type Rules = Vec<(OwnedFd, Grant)>;

pub(crate) struct OpenLayers {
    pub landlock: Landlock,
    baseline: Rules,
    /// Each has learnt which of its paths could not be opened.
    layers: Vec<(Layer, Rules)>,
}

/// One layer with the baseline.
pub(crate) struct Ruleset<'a> {
    pub landlock: Landlock,
    rules: [&'a Rules; 2],
}

impl OpenLayers {
    pub fn open(server: ProcessKey, baseline: &Layer, layers: Vec<Layer>) -> io::Result<Self> {
        let landlock = Landlock::of_kernel()?;
        let all = layers.iter().chain([baseline]);
        let count: usize = all.map(|it| grants(it).count()).sum();
        if layers.len() > MAX_LAYERS || count > MAX_PATHS {
            return Err(io::Error::other("too many files or paths confine it"));
        }
        let opened = paths::as_process(server, |root| {
            let found = grants(baseline).filter_map(|(path, grant)| {
                Some((root.find_without_users_links(path).ok()?, grant))
            });
            Some(Self {
                landlock,
                baseline: found.collect(),
                layers: layers.into_iter().map(|it| open_layer(root, it)).collect(),
            })
        });
        opened.ok_or_else(|| io::Error::other("its files cannot be reached"))
    }

    pub fn rulesets(&self) -> impl Iterator<Item = Ruleset<'_>> {
        self.layers.iter().map(|(_, rules)| Ruleset {
            landlock: self.landlock,
            rules: [&self.baseline, rules],
        })
    }

    pub fn layers(&self) -> Vec<Layer> {
        self.layers.iter().map(|(layer, _)| layer.clone()).collect()
    }
}

impl Ruleset<'_> {
    pub fn add_to(&self, ruleset: BorrowedFd<'_>) -> io::Result<()> {
        for (place, grant) in self.rules.into_iter().flatten() {
            match self.landlock.allow(ruleset, place.as_fd(), *grant) {
                // It is a pipe or the like, which Landlock does not limit.
                Err(error) if error.raw_os_error() == Some(libc::EBADFD) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

fn grants(layer: &Layer) -> impl Iterator<Item = (&String, Grant)> {
    let read = layer.read.iter().map(|path| (path, Grant::Read));
    let write = layer.write.iter().map(|path| (path, Grant::Write));
    let list = layer.list.iter().map(|path| (path, Grant::List));
    read.chain(write).chain(list)
}

fn open_layer(root: &Root, mut layer: Layer) -> (Layer, Rules) {
    let mut rules = Vec::new();
    let mut left_out = Vec::new();
    for (path, grant) in grants(&layer) {
        match root.find_without_users_links(path) {
            Ok(place) => rules.push((place, grant)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                left_out.push(format!("{path}: it did not exist"));
            }
            Err(error) => left_out.push(format!("{path}: {error}")),
        }
    }
    layer.left_out.extend(left_out);
    (layer, rules)
}
