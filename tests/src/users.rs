//! Accounts that exist only in a test's mount namespace.

use std::fs;
use std::path::Path;

use crate::isolation::bind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub name: &'static str,
    /// Also the id of the user's own group.
    pub uid: u32,
}

pub const ROOT: User = User::new("root", 0);
pub const USER_A: User = User::new("user-a", 61001);
pub const USER_B: User = User::new("user-b", 61002);
/// In the group `mcpfence`.
pub const USER_AUDITOR: User = User::new("auditor", 61003);
/// In the group `approvers`.
pub const USER_APPROVER: User = User::new("approver", 61004);

pub(crate) const ALL: [User; 5] = [ROOT, USER_A, USER_B, USER_AUDITOR, USER_APPROVER];

impl User {
    const fn new(name: &'static str, uid: u32) -> Self {
        Self { name, uid }
    }
}

/// Replaces the account files with ones that list our users, at home in `dir`/home.
pub(crate) fn install(dir: &Path) {
    let mut passwd = "nobody:*:65534:65534::/nonexistent:/bin/false\n".to_owned();
    let mut group = format!(
        "tty:*:5:\nnogroup:*:65534:\nmcpfence:*:61100:{}\napprovers:*:61101:{}\n",
        USER_AUDITOR.name, USER_APPROVER.name
    );
    for User { name, uid } in ALL {
        let home = dir.join("home").join(name);
        passwd += &format!("{name}:*:{uid}:{uid}::{}:/bin/sh\n", home.display());
        group += &format!("{name}:*:{uid}:\n");
    }
    for (name, content) in [("passwd", passwd), ("group", group)] {
        fs::write(dir.join(name), content).unwrap();
        bind(&dir.join(name), &Path::new("/etc").join(name));
    }
}
