//! Where a container's mounts are on the host.

use std::path::Path;

use mcpfence_link::container::MountFacts;
use mcpfence_link::process::ProcessKey;

use crate::sys::cgroup::Scope;
use crate::sys::procfs::{self, Stat};

/// A folder has several paths on the host if it is mounted twice there.
const MAX_OUTSIDE_PATHS: usize = 8;

/// A line of /proc/PID/mountinfo.
struct MountLine<'a> {
    device: &'a str,
    /// Which folder of the file system is mounted.
    root: String,
    point: String,
}

pub(crate) fn of(scope: &Scope, process: ProcessKey) -> Option<Vec<MountFacts>> {
    let inside = procfs::mounts(process.pid).ok()?;
    Stat::again(process).ok()?;
    // The service has a /tmp of its own.
    let viewer = match scope {
        Scope::Host => 1,
        Scope::Cgroup(_) => std::process::id(),
    };
    Some(match_up(&inside, &procfs::mounts(viewer).ok()?))
}

fn match_up(inside: &str, outside: &str) -> Vec<MountFacts> {
    let on_host: Vec<_> = outside.lines().filter_map(MountLine::parse).collect();
    // The container's root is its own, wherever the engine keeps it.
    let mounts = inside.lines().filter_map(MountLine::parse);
    let mounts = mounts.filter(|mount| mount.point != "/").map(|mount| {
        let paths = on_host.iter().filter_map(|host| host.path_to(&mount));
        MountFacts {
            outside: paths.take(MAX_OUTSIDE_PATHS).collect(),
            inside: mount.point,
        }
    });
    mounts.collect()
}

impl<'a> MountLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split(' ').skip(2);
        Some(Self {
            device: fields.next()?,
            root: unescaped(fields.next()?),
            point: unescaped(fields.next()?),
        })
    }

    /// Through this mount, to the folder that the other one shows.
    fn path_to(&self, other: &Self) -> Option<String> {
        if self.device != other.device {
            return None;
        }
        let rest = Path::new(&other.root).strip_prefix(&self.root).ok()?;
        let path = Path::new(&self.point).join(rest);
        Some(path.components().as_path().to_str()?.to_owned())
    }
}

fn unescaped(field: &str) -> String {
    let text = field.replace("\\040", " ").replace("\\011", "\t");
    text.replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_has_each_path_by_which_the_host_reaches_it() {
        let host = "\
            20 1 8:1 /@ / rw - btrfs /dev/sda1 rw\n\
            21 20 8:1 /@home /home rw - btrfs /dev/sda1 rw\n\
            22 20 8:1 / /mnt/pool rw - btrfs /dev/sda1 rw\n\
            23 20 0:35 / /var/lib/docker/overlay2/a/merged rw - overlay overlay rw";
        let container = "\
            70 69 0:35 / / rw - overlay overlay rw\n\
            71 70 8:1 /@home/dev/my\\040app /projects rw - btrfs /dev/sda1 rw\n\
            72 70 8:1 /@home /all\\134040 rw - btrfs /dev/sda1 rw\n\
            73 71 0:40 / /projects/tmp rw - tmpfs tmpfs rw";
        let found = match_up(container, host);
        let found: Vec<_> = found
            .iter()
            .map(|it| (&*it.inside, it.outside.join(", ")))
            .collect();
        assert_eq!(
            found,
            [
                (
                    "/projects",
                    "/home/dev/my app, /mnt/pool/@home/dev/my app".to_owned()
                ),
                ("/all\\040", "/home, /mnt/pool/@home".to_owned()),
                ("/projects/tmp", String::new()),
            ]
        );
    }
}
