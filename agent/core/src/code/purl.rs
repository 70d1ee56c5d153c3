//! Package URLs, by which scanners and advisories know a package.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::identity::ServerName;
use crate::naming::image_names;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~')
    .remove(b':');

pub fn npm_purl(name: &str, version: Option<&str>) -> String {
    purl("npm", name, version)
}

pub fn pypi_purl(name: &str, version: Option<&str>) -> String {
    purl("pypi", &name.to_lowercase().replace('_', "-"), version)
}

/// `image` is a reference as an engine keeps it.
pub fn image_purl(image: &str) -> Option<String> {
    let names = image_names(image);
    let name = names.first()?.as_str().strip_prefix("oci:")?;
    let version = image.split_once('@').map(|(_, digest)| digest);
    let version = image_tag(image).or(version);
    Some(match name.split_once('/') {
        Some((registry, name)) if registry.contains(['.', ':']) => {
            let registry = utf8_percent_encode(registry, ESCAPED);
            format!(
                "{}?repository_url={registry}",
                purl("docker", name, version)
            )
        }
        _ => purl("docker", name, version),
    })
}

pub fn image_tag(image: &str) -> Option<&str> {
    let (name, tag) = image.split('@').next()?.rsplit_once(':')?;
    Some(tag).filter(|tag| name != "sha256" && !tag.contains('/'))
}

/// With no version. A Python name gives none, since a command need not be named as its package is.
pub fn purl_of_name(name: &ServerName) -> Option<String> {
    match name.as_str().split_once(':')? {
        ("npm", package) => Some(npm_purl(package, None)),
        ("oci", image) => image_purl(image),
        _ => None,
    }
}

fn purl(kind: &str, name: &str, version: Option<&str>) -> String {
    let mut purl = format!("pkg:{kind}");
    for part in name.split('/') {
        purl.push('/');
        purl.extend(utf8_percent_encode(part, ESCAPED));
    }
    if let Some(version) = version {
        purl.push('@');
        purl.extend(utf8_percent_encode(version, ESCAPED));
    }
    purl
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_package_has_its_own_form() {
        assert_eq!(npm_purl("@a/b", Some("1.0+x")), "pkg:npm/%40a/b@1.0%2Bx");
        assert_eq!(pypi_purl("My_Server", Some("2")), "pkg:pypi/my-server@2");
        for (image, expected) in [
            ("docker.io/mcp/fetch:1.2", "pkg:docker/mcp/fetch@1.2"),
            ("mcp/fetch@sha256:ab", "pkg:docker/mcp/fetch@sha256:ab"),
            ("localhost/time", "pkg:docker/time"),
            (
                "images.example:5000/a/b:v1",
                "pkg:docker/a/b@v1?repository_url=images.example:5000",
            ),
        ] {
            assert_eq!(image_purl(image).unwrap(), expected);
        }
    }
}
