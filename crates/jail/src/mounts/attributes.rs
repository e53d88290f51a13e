//! Unsafe: `mount_setattr`, which rustix lacks.

#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use rustix::mount::MountAttrFlags;

use crate::process::checked;

pub(super) struct Attributes<'a> {
    set: MountAttrFlags,
    clear: MountAttrFlags,
    mapping: Option<BorrowedFd<'a>>,
}

impl<'a> Attributes<'a> {
    pub(super) fn set(set: MountAttrFlags) -> Self {
        Self {
            set,
            clear: MountAttrFlags::empty(),
            mapping: None,
        }
    }

    pub(super) fn clear(clear: MountAttrFlags) -> Self {
        Self {
            clear,
            ..Self::set(MountAttrFlags::empty())
        }
    }

    /// Shows owners as the user namespace `mapping` maps them.
    pub(super) fn mapped_by(mapping: BorrowedFd<'a>) -> Self {
        Self {
            mapping: Some(mapping),
            ..Self::set(MountAttrFlags::MOUNT_ATTR_IDMAP)
        }
    }

    pub(super) fn apply(&self, mount: impl AsFd) -> io::Result<()> {
        self.call(mount.as_fd(), 0)
    }

    /// Applies to the mount and to every mount below it.
    pub(super) fn apply_below(&self, mount: impl AsFd) -> io::Result<()> {
        self.call(mount.as_fd(), libc::AT_RECURSIVE)
    }

    fn call(&self, mount: BorrowedFd<'_>, flags: i32) -> io::Result<()> {
        let attributes = libc::mount_attr {
            attr_set: self.set.bits().into(),
            attr_clr: self.clear.bits().into(),
            propagation: 0,
            userns_fd: self.mapping.map_or(0, |fd| fd.as_raw_fd() as u64),
        };
        // SAFETY: the path and the attributes outlive the call, and the size is theirs.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                mount.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_EMPTY_PATH | flags,
                &raw const attributes,
                size_of_val(&attributes),
            )
        };
        checked(result).map(drop)
    }
}
