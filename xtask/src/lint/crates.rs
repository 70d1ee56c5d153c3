//! What each crate may depend on. These rules keep parsers out of the root process, and the means
//! to touch other processes out of the one that parses.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;

use anyhow::{Context, Result};
use cargo_metadata::{DependencyKind, Metadata, PackageId};

struct Rule {
    package: &'static str,
    /// Packages that it may not link, even through another. A final `*` fits any ending.
    banned: &'static [&'static str],
    /// Whether it may link other packages of this workspace.
    may_use_workspace: bool,
    forbids_unsafe: bool,
}

const RULES: [Rule; 4] = [
    Rule {
        package: "mcpfence-core",
        banned: &["tokio", "rustix", "nix"],
        may_use_workspace: false,
        forbids_unsafe: true,
    },
    Rule {
        package: "mcpfence-link",
        banned: &[],
        may_use_workspace: false,
        forbids_unsafe: false,
    },
    Rule {
        package: "mcpfence-monitor",
        banned: &[
            "mcpfence-core",
            "mcpfence-gate",
            "hyper",
            "rustls",
            "redis",
            "regex*",
            "tokio",
        ],
        may_use_workspace: true,
        forbids_unsafe: false,
    },
    Rule {
        package: "mcpfence-gate",
        banned: &["mcpfence-monitor", "aya"],
        may_use_workspace: true,
        forbids_unsafe: true,
    },
];

/// One line for each rule that is broken.
pub(super) fn violations(metadata: &Metadata) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for rule in &RULES {
        let members = metadata.workspace_packages();
        let Some(package) = members.iter().find(|it| it.name == rule.package) else {
            found.push(format!("{} is not in the workspace", rule.package));
            continue;
        };
        for chain in banned_chains(metadata, &package.id, rule)? {
            found.push(format!("forbidden dependency: {}", chain.join(" -> ")));
        }
        if rule.forbids_unsafe {
            let library = package.targets.iter().find(|target| target.is_lib());
            let library = library.with_context(|| format!("{} has no library", rule.package))?;
            if !forbids_unsafe(&fs::read_to_string(&library.src_path)?)? {
                found.push(format!("{} lacks #![forbid(unsafe_code)]", rule.package));
            }
        }
    }
    Ok(found)
}

/// For each banned package that `start` links, the shortest chain of names that leads to it.
/// Development and build dependencies are not linked, so they do not count.
fn banned_chains<'a>(
    metadata: &'a Metadata,
    start: &'a PackageId,
    rule: &Rule,
) -> Result<Vec<Vec<&'a str>>> {
    let resolve = metadata.resolve.as_ref().context("no dependency graph")?;
    let nodes: BTreeMap<_, _> = resolve.nodes.iter().map(|it| (&it.id, it)).collect();
    let mut chains = Vec::new();
    let mut seen = BTreeSet::from([start]);
    let mut queue = VecDeque::from([(start, vec![metadata[start].name.as_str()])]);
    while let Some((id, chain)) = queue.pop_front() {
        for dependency in &nodes[id].deps {
            let mut kinds = dependency.dep_kinds.iter();
            if !kinds.any(|it| it.kind == DependencyKind::Normal) || !seen.insert(&dependency.pkg) {
                continue;
            }
            let name = metadata[&dependency.pkg].name.as_str();
            let is_ours = metadata.workspace_members.contains(&dependency.pkg);
            let chain = [&chain[..], &[name]].concat();
            if rule.bans(name) || (is_ours && !rule.may_use_workspace) {
                chains.push(chain);
            } else {
                queue.push_back((&dependency.pkg, chain));
            }
        }
    }
    Ok(chains)
}

impl Rule {
    fn bans(&self, name: &str) -> bool {
        self.banned.iter().any(|it| match it.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == *it,
        })
    }
}

fn forbids_unsafe(source: &str) -> Result<bool> {
    let wanted: syn::Meta = syn::parse_quote!(forbid(unsafe_code));
    let attributes = syn::parse_file(source)?.attrs;
    Ok(attributes.iter().any(|attribute| attribute.meta == wanted))
}

#[cfg(test)]
mod tests {
    use cargo_metadata::MetadataCommand;

    use super::*;

    const SAFE: &str = "#![forbid(unsafe_code)]";

    /// Each package is a name, its dependencies, its development dependencies and its source.
    /// Those whose names start with `mcpfence` are the workspace's members.
    fn check(packages: &[(&str, &[&str], &[&str], &str)]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let workspace = "[workspace]\nmembers = ['mcpfence*']\nexclude = ['others']";
        fs::write(root.path().join("Cargo.toml"), workspace).unwrap();
        let folder = |name: &str| {
            if name.starts_with("mcpfence") {
                root.path().join(name)
            } else {
                root.path().join("others").join(name)
            }
        };
        for (name, normal, development, source) in packages {
            let mut manifest = format!("[package]\nname = '{name}'\nedition = '2024'\n");
            for (table, names) in [("dependencies", normal), ("dev-dependencies", development)] {
                for name in *names {
                    manifest += &format!("[{table}.{name}]\npath = {:?}\n", folder(name));
                }
            }
            fs::create_dir_all(folder(name).join("src")).unwrap();
            fs::write(folder(name).join("Cargo.toml"), manifest).unwrap();
            fs::write(folder(name).join("src/lib.rs"), source).unwrap();
        }
        violations(
            &MetadataCommand::new()
                .current_dir(root.path())
                .exec()
                .unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn the_intended_shape_passes() {
        let found = check(&[
            ("mcpfence-core", &["regex"], &["tokio"], SAFE),
            ("mcpfence-link", &[], &[], ""),
            ("mcpfence-monitor", &["mcpfence-link", "aya"], &[], ""),
            ("mcpfence-gate", &["mcpfence-core", "tokio"], &[], SAFE),
            ("aya", &[], &[], ""),
            ("regex", &[], &[], ""),
            ("tokio", &[], &[], ""),
        ]);
        assert_eq!(found, [""; 0]);
    }

    #[test]
    fn each_broken_rule_is_named_with_its_chain() {
        let found = check(&[
            ("mcpfence-core", &[], &[], "// #![forbid(unsafe_code)]"),
            ("mcpfence-link", &["mcpfence-core"], &[], ""),
            ("mcpfence-monitor", &["logger"], &[], ""),
            ("mcpfence-gate", &["mcpfence-monitor"], &[], SAFE),
            ("logger", &["regex-lite"], &[], ""),
            ("regex-lite", &[], &[], ""),
        ]);
        assert_eq!(
            found,
            [
                "mcpfence-core lacks #![forbid(unsafe_code)]",
                "forbidden dependency: mcpfence-link -> mcpfence-core",
                "forbidden dependency: mcpfence-monitor -> logger -> regex-lite",
                "forbidden dependency: mcpfence-gate -> mcpfence-monitor",
            ]
        );
    }
}
