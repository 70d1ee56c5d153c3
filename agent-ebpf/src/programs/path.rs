//! Names a place in the file system, as `getcwd` does.

use core::ffi::c_void;

use aya_ebpf::helpers::generated;
use mcpfence_ebpf::tree::NAMES_BYTES;
use mcpfence_ebpf::types::{DIRECTORY_BYTES, FILE_NAME_BYTES};

use crate::kernel::{Task, member};
use crate::maps::setup;
use crate::repeat::{LoopBody, repeat};

/// Folders and mounts between a place and the root.
const MAX_STEPS: u32 = 64;

/// Where the kernel has the two outermost names of a path.
#[derive(Default)]
pub struct Top {
    pub first: u64,
    pub second: u64,
}

/// The task's working directory, as a `struct path *`.
#[inline(always)]
pub fn directory(task: Task) -> u64 {
    task.file_system() + u64::from(setup!(offsets.fs_pwd))
}

/// That of a `struct file *`.
#[inline(always)]
pub fn of_file(file: u64) -> u64 {
    file + u64::from(setup!(offsets.file_path))
}

/// Writes the names from `place` up to the task's root. `None` if they do not reach it.
#[inline(always)]
pub fn walk(
    place: u64,
    task: Task,
    names: &mut [u8; NAMES_BYTES],
    length: &mut u32,
) -> Option<Top> {
    let root = task.file_system() + u64::from(setup!(offsets.fs_root));
    let mount = member(place, setup!(offsets.path_mnt));
    *length = 0;
    let mut walk = Walk {
        root_dentry: member(root, setup!(offsets.path_dentry)),
        root_mount: member(root, setup!(offsets.path_mnt)),
        dentry: member(place, setup!(offsets.path_dentry)),
        mount,
        mount_root: member(mount, setup!(offsets.vfsmount_root)),
        top: Top::default(),
        names,
        length,
    };
    repeat(&mut walk);
    if walk.is_at_root() {
        Some(walk.top)
    } else {
        None
    }
}

struct Walk<'a> {
    root_dentry: u64,
    root_mount: u64,
    dentry: u64,
    mount: u64,
    mount_root: u64,
    top: Top,
    names: &'a mut [u8; NAMES_BYTES],
    length: &'a mut u32,
}

impl Walk<'_> {
    #[inline(always)]
    fn is_at_root(&self) -> bool {
        self.dentry == self.root_dentry && self.mount == self.root_mount
    }
}

impl LoopBody for Walk<'_> {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        if index >= MAX_STEPS || self.is_at_root() {
            return true;
        }
        if self.dentry == self.mount_root {
            // A `struct vfsmount` lies inside the `struct mount` that knows where it is mounted.
            let inner_offset = u64::from(setup!(offsets.mount_mnt));
            let outer = self.mount - inner_offset;
            self.dentry = member(outer, setup!(offsets.mount_mountpoint));
            self.mount = member::<u64>(outer, setup!(offsets.mount_parent)) + inner_offset;
            self.mount_root = member(self.mount, setup!(offsets.vfsmount_root));
            return false;
        }
        // Read back from the map, where the verifier does not follow its many values.
        // SAFETY: a read of a field.
        let used = unsafe { core::ptr::read_volatile(self.length) } as usize;
        if used >= DIRECTORY_BYTES {
            return true;
        }
        self.top.second = self.top.first;
        self.top.first = member(self.dentry, setup!(offsets.dentry_name));
        // SAFETY: the array has room for a longest name after `used`.
        let written = unsafe {
            generated::bpf_probe_read_kernel_str(
                self.names.as_mut_ptr().add(used).cast(),
                FILE_NAME_BYTES as u32,
                self.top.first as *const c_void,
            )
        };
        if written <= 0 {
            return true;
        }
        *self.length = used as u32 + written as u32;
        let parent = member(self.dentry, setup!(offsets.dentry_parent));
        // What is in no folder, as a `memfd` is, is its own parent.
        core::mem::replace(&mut self.dentry, parent) == parent
    }
}
