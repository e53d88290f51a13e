//! Stops a sandbox and clears it away from outside, by its supervisor's notes alone.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, FileType},
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use sandweir_jail::cgroup;
use sandweir_store::Note;

use crate::{Result, error::Doing, folder::Folder};

/// How long killed processes may take to go.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn note_of(pid: Pid) -> io::Result<Note> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    // The start time is the twentieth field after the name, which can hold anything.
    let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let started = String::from_utf8_lossy(after_name)
        .split_whitespace()
        .nth(19)
        .map(str::parse);
    Ok(Note::Guest {
        pid: pid.as_raw_nonzero().get(),
        started: started
            .and_then(std::result::Result::ok)
            .ok_or(Errno::INVAL)?,
    })
}

/// Kills the guest if it lives, and waits until it is gone. The kernel ends it last, so by then
/// the whole sandbox is.
pub fn kill_guest(notes: &[Note]) -> Result<()> {
    for note in notes {
        let Note::Guest { pid, .. } = note else {
            continue;
        };
        let Some(pid) = Pid::from_raw(*pid) else {
            continue;
        };
        let guest = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => continue,
            guest => guest.doing("find the sandbox's first process")?,
        };
        if note_of(pid).ok().as_ref() != Some(note) {
            continue;
        }
        match pidfd_send_signal(&guest, Signal::KILL) {
            Err(Errno::SRCH) => continue,
            sent => sent.doing("kill the sandbox")?,
        }
        let patience = Timespec::try_from(PATIENCE).ok();
        let gone = poll(&mut [PollFd::new(&guest, PollFlags::IN)], patience.as_ref());
        gone.and_then(|count| {
            if count == 0 {
                Err(Errno::TIMEDOUT)
            } else {
                Ok(())
            }
        })
        .doing("kill the sandbox")?;
    }
    Ok(())
}

/// Removes the cgroups and any scratch on disk of a sandbox whose processes were killed.
pub fn clear(notes: &[Note], scratch: &Path) -> Result<()> {
    for note in notes {
        let Note::Cgroups(folders) = note else {
            continue;
        };
        let started = Instant::now();
        while let Err(error) = cgroup::remove(folders) {
            if error.kind() != io::ErrorKind::ResourceBusy || started.elapsed() > PATIENCE {
                return Err(error).doing("remove the sandbox's cgroup");
            }
            thread::sleep(Duration::from_micros(200));
        }
    }
    match Folder::open(scratch) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        top => top
            .and_then(|top| remove_tree(scratch, &top))
            .doing_at("remove", scratch),
    }
}

/// The workload chose the modes and the depth. So each folder is unlocked, and those inside it are
/// moved to the top before it goes, which needs no recursion.
fn remove_tree(path: &Path, top: &Folder) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    let mut waiting = Vec::new();
    let mut count = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_nanos();
    let mut empty = |folder: &Folder, waiting: &mut Vec<String>| -> io::Result<()> {
        let mut entries = Vec::new();
        folder.each(|name, kind| entries.push((name.to_owned(), kind)))?;
        for (name, kind) in entries {
            if kind == FileType::Directory {
                count += 1;
                rustix::fs::chmodat(folder, &name, 0o700.into(), AtFlags::empty())?;
                rustix::fs::renameat(folder, &name, top, count.to_string())?;
                waiting.push(count.to_string());
            } else {
                rustix::fs::unlinkat(folder, &name, AtFlags::empty())?;
            }
        }
        Ok(())
    };
    empty(top, &mut waiting)?;
    while let Some(name) = waiting.pop() {
        empty(&top.child(&name)?, &mut waiting)?;
        rustix::fs::unlinkat(top, &name, AtFlags::REMOVEDIR)?;
    }
    fs::remove_dir(path)
}
