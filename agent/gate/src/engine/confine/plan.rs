//! From what a policy writes to what the kernel is given, and back to whether something is allowed.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use mcpfence_core::confine::{Destination, Host};
use mcpfence_core::lexical::{below, tidy};
use mcpfence_core::policy::{Confine, Mount, Place};
use mcpfence_core::record::EffectAct;
use mcpfence_link::confine::{Layer, MAX_NETWORK_RULES, NetworkRule};

const DNS_PORT: u16 = 53;

/// What a server's rules depend on. It is looked up once, so an agent cannot move it afterwards.
#[derive(Debug, Default)]
pub(crate) struct Surroundings {
    pub home: Option<String>,
    pub project: Option<String>,
    /// Of its container.
    pub mounts: Vec<Mount>,
    pub baseline: Layer,
    /// The absolute paths in its command line.
    pub arguments: Vec<String>,
    pub name_servers: Vec<IpAddr>,
}

/// What one file comes to for one server.
#[derive(Debug)]
pub(crate) struct Limits {
    pub layer: Option<Layer>,
    pub network: Option<Vec<NetworkRule>>,
}

impl Surroundings {
    pub(crate) fn layer(&self, rule: &Confine) -> Option<Layer> {
        let rights = rule.files.as_ref()?;
        let mut left_out = Vec::new();
        let read = self.paths(&rights.read, &mut left_out);
        let write = self.paths(&rights.write, &mut left_out);
        // The reference filesystem server lists each folder from its root down to a new file.
        let is_above = |top: &&String| {
            let mut paths = read.iter().chain(&write);
            paths.any(|path| path != *top && below(top, path).is_some())
        };
        Some(Layer {
            file: rule.file.clone(),
            list: self.arguments.iter().filter(is_above).cloned().collect(),
            read,
            write,
            left_out,
        })
    }

    fn paths(&self, places: &[Place], left_out: &mut Vec<String>) -> Vec<String> {
        let mut paths = Vec::new();
        for place in places {
            match place.path(self.home.as_deref(), self.project.as_deref()) {
                Some(path) => {
                    paths.extend(self.mounts.iter().flat_map(|it| inside(it, &path)));
                    paths.push(path);
                }
                None => left_out.push(format!("{}: the server has no such folder", place.written)),
            }
        }
        paths.sort();
        paths.dedup();
        paths
    }

    /// `addresses` gives those of a name, the latest first.
    pub(crate) fn network(
        &self,
        rule: &Confine,
        addresses: impl Fn(&str) -> Vec<IpAddr>,
    ) -> Option<Vec<NetworkRule>> {
        let destinations = rule.network.as_ref()?;
        let mut ranked = Vec::new();
        for Destination { host, port } in destinations {
            match host {
                Host::Any => ranked.push((
                    0,
                    NetworkRule::new(Ipv6Addr::UNSPECIFIED.into(), Some(0), *port),
                )),
                Host::Address(address, prefix) => {
                    ranked.push((0, NetworkRule::new(*address, *prefix, *port)))
                }
                Host::Name(name) => {
                    let found = addresses(name).into_iter();
                    ranked.extend(
                        found
                            .map(|it| NetworkRule::new(it, None, *port))
                            .enumerate(),
                    );
                }
            }
        }
        if !destinations.is_empty() {
            ranked.extend(
                self.name_servers
                    .iter()
                    .map(|it| (0, NetworkRule::new(*it, None, DNS_PORT))),
            );
        }
        // If there are too many, each name loses its oldest addresses.
        ranked.sort();
        Some(within_limit(ranked.into_iter().map(|(_, rule)| rule)))
    }

    /// Whether the kernel would let this happen under these limits.
    pub(crate) fn allows(&self, limits: &Limits, act: EffectAct, target: &str) -> bool {
        if act == EffectAct::Connect {
            let (Some(rules), Ok(to)) = (&limits.network, target.parse::<SocketAddr>()) else {
                return true;
            };
            return rules.iter().any(|rule| rule.allows(to));
        }
        let mut layer = limits.layer.iter();
        layer.all(|layer| grants(layer, act, target) || grants(&self.baseline, act, target))
    }
}

/// What a container calls those parts of a host's path that are mounted in it.
fn inside(mount: &Mount, path: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for top in &mount.outside {
        if let Some(rest) = below(top, path) {
            paths.push(tidy(&format!("{}{rest}", mount.inside)));
        } else if below(path, top).is_some() {
            paths.push(mount.inside.clone());
        }
    }
    paths
}

pub(crate) fn grants(layer: &Layer, act: EffectAct, path: &str) -> bool {
    let is_read = matches!(act, EffectAct::Read | EffectAct::Run);
    let listed = layer.list.iter().filter(|_| is_read && path.ends_with('/'));
    let read = layer.read.iter().filter(|_| is_read);
    let mut tops = listed.chain(read).chain(&layer.write);
    tops.any(|top| below(top, path).is_some())
}

/// Whether `wide` names all that `narrow` does.
pub(crate) fn includes(wide: &Layer, narrow: &Layer) -> bool {
    narrow
        .read
        .iter()
        .all(|it| grants(wide, EffectAct::Read, it))
        && narrow
            .write
            .iter()
            .all(|it| grants(wide, EffectAct::Write, it))
}

/// What both lists allow.
pub(crate) fn common(one: Vec<NetworkRule>, other: Vec<NetworkRule>) -> Vec<NetworkRule> {
    within_limit(
        one.iter()
            .flat_map(|rule| other.iter().filter_map(|it| rule.and(*it))),
    )
}

fn within_limit(rules: impl Iterator<Item = NetworkRule>) -> Vec<NetworkRule> {
    let mut kept = std::collections::BTreeSet::new();
    for rule in rules {
        if kept.len() < MAX_NETWORK_RULES {
            kept.insert(rule);
        }
    }
    kept.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn address() -> impl Strategy<Value = IpAddr> {
        prop_oneof![
            (0..4_u8, 0..4_u8).prop_map(|(a, b)| IpAddr::from([10, a << 6, 0, b])),
            (0..2_u16).prop_map(|it| IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 0, it])),
        ]
    }

    fn rules() -> impl Strategy<Value = Vec<NetworkRule>> {
        let rule = (address(), prop::option::of(0..=32_u8), 0..3_u16);
        prop::collection::vec(
            rule.prop_map(|(it, prefix, port)| NetworkRule::new(it, prefix, port)),
            0..4,
        )
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(19), failure_persistence: None, ..Config::default() })]

        #[test]
        fn two_files_allow_exactly_what_each_does(one in rules(), other in rules(), to in address(), port in 1..3_u16) {
            let allows = |rules: &[NetworkRule]| rules.iter().any(|it| it.allows((to, port).into()));
            prop_assert_eq!(allows(&common(one.clone(), other.clone())), allows(&one) && allows(&other));
        }
    }

    #[test]
    fn a_host_s_path_is_found_in_a_container() {
        let mount = Mount {
            inside: "/data".into(),
            outside: vec!["/h/app".into()],
        };
        assert_eq!(inside(&mount, "/h/app/src"), ["/data/src"]);
        assert_eq!(inside(&mount, "/h"), ["/data"]);
        assert!(inside(&mount, "/h/apple").is_empty());
    }
}
