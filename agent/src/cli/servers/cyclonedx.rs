//! The host's servers as a CycloneDX bill of materials.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcpfence_core::profile::Profile;
use serde_json::{Value, json};

use crate::judge::ServerView;

/// Code on this host is a component, and a server elsewhere is a service.
pub(super) fn bill(servers: &[ServerView], profiles: &[Profile]) -> anyhow::Result<Value> {
    let mut components = Vec::new();
    let mut services = Vec::new();
    for server in servers {
        let mut by_code: BTreeMap<_, Vec<&Profile>> = BTreeMap::new();
        for profile in profiles {
            if profile.name.as_ref() == Some(&server.name) {
                let code = (&profile.identity.purl, &profile.identity.facts.digest);
                by_code.entry(code).or_default().push(profile);
            }
        }
        let host = server.name.as_str().strip_prefix("url:");
        for (number, copies) in (1..).zip(by_code.into_values()) {
            let entry = json!({
                "bom-ref": format!("{}#{number}", server.name),
                "name": server.name,
                "properties": properties(server, &copies),
            });
            // A bridge is code on this host too.
            if host.is_some() && copies[0].identity.path.is_none() {
                services.push(entry);
            } else {
                components.push(component(entry, copies[0]));
            }
        }
    }
    Ok(json!({
        "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "timestamp": Timestamp::from_second(Timestamp::now().as_second())?,
            "tools": {"components": [
                {"type": "application", "name": "mcpfence", "version": env!("CARGO_PKG_VERSION")},
            ]},
            "component": {"type": "device", "name": nix::unistd::gethostname()?.to_string_lossy()},
        },
        "components": components,
        "services": services,
    }))
}

fn component(mut entry: Value, profile: &Profile) -> Value {
    let identity = &profile.identity;
    let is_image = profile
        .name
        .iter()
        .any(|it| it.as_str().starts_with("oci:"));
    entry["type"] = json!(if is_image { "container" } else { "application" });
    if let Some(version) = &identity.facts.version {
        entry["version"] = json!(version);
    }
    if let Some(purl) = &identity.purl {
        entry["purl"] = json!(purl);
    }
    // A reader takes a package's hash for that of its archive, so ours is a property there.
    let digest = identity.facts.digest.as_deref();
    if let Some(hex) = digest.and_then(|it| it.strip_prefix("sha256:"))
        && identity.purl.is_none()
    {
        entry["hashes"] = json!([{"alg": "SHA-256", "content": hex}]);
    }
    entry
}

/// `copies` are one code as several users run it, the worst first.
fn properties(server: &ServerView, copies: &[&Profile]) -> Vec<Value> {
    let worst = copies[0];
    let level = copies.iter().map(|it| it.identity.facts.level).min();
    let mut all = vec![
        ("coverage", Some(server.coverage.as_str().to_owned())),
        ("level", level.map(|it| it.to_string())),
        ("digest", worst.identity.facts.digest.clone()),
        ("grade", worst.grade.map(|it| it.to_string())),
        ("tools", Some(worst.tools.len().to_string())),
    ];
    all.extend(copies.iter().map(|copy| ("user", copy.user.clone())));
    let all = all.into_iter();
    all.filter_map(|(name, value)| {
        Some(json!({"name": format!("mcpfence:{name}"), "value": value?}))
    })
    .collect()
}
