//! The container and the pod that a cgroup's path names.

/// The innermost, from names such as `docker-ID.scope`, `libpod-ID.scope` or a bare id.
pub(super) fn container_id(path: &str) -> Option<&str> {
    let names = path.rsplit('/').filter(|name| !name.contains("conmon"));
    let mut words = names.filter_map(|name| name.trim_end_matches(".scope").rsplit('-').next());
    words.find(|word| is_id(word))
}

/// Kubernetes puts a pod's uid there, and Podman its id.
pub(super) fn pod(path: &str) -> Option<String> {
    for name in path.rsplit('/').map(|name| name.trim_end_matches(".slice")) {
        if let Some((_, id)) = name.split_once("libpod_pod_") {
            return Some(id.to_owned());
        }
        let uid = match name.rsplit_once("-pod") {
            Some((parents, uid)) if parents.contains("kubepods") => Some(uid),
            _ => name
                .strip_prefix("pod")
                .filter(|_| path.contains("kubepods")),
        };
        if let Some(uid) = uid {
            // systemd gives a dash in a slice's name a meaning of its own.
            return Some(uid.replace('_', "-"));
        }
    }
    None
}

pub(super) fn is_id(word: &str) -> bool {
    word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engine_s_cgroups_name_the_container_and_any_pod() {
        let id = "0123456789abcdef".repeat(4);
        let uid = Some("7c9e-11aa");
        for (path, is_container, in_pod) in [
            ("/system.slice/docker-ID.scope", true, None),
            ("/docker/ID/init.scope", true, None),
            ("/machine.slice/libpod-ID.scope/container", true, None),
            ("/machine.slice/libpod-conmon-ID.scope", false, None),
            (
                "/machine.slice/machine-libpod_pod_5f.slice/libpod-ID.scope",
                true,
                Some("5f"),
            ),
            ("/kubepods/burstable/pod7c9e-11aa/ID", true, uid),
            (
                "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod7c9e_11aa.slice/cri-containerd-ID.scope",
                true,
                uid,
            ),
            ("/user.slice/user-1000.slice/podman-12.scope", false, None),
            ("/", false, None),
        ] {
            let path = path.replace("ID", &id);
            assert_eq!(container_id(&path) == Some(&id), is_container, "{path}");
            assert_eq!(pod(&path).as_deref(), in_pod, "{path}");
        }
    }
}
