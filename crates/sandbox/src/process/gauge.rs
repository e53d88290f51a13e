//! Notices when a workload runs into its memory, process or disk limit.
//!
//! The kernel does the refusing. A program can recover from a refusal, so one is only recorded. A
//! workload that stays at its process or disk limit is stopped.

use std::{
    collections::HashSet,
    io,
    time::{Duration, Instant},
};

use rustix::fs::FileType;
use sandweir_jail::cgroup::Cgroup;
use sandweir_model::{Limit, Limits, Scratch, Usage};

use crate::{
    Happening,
    folder::{DEEPEST, Folder, type_of},
};

/// Scratch on disk leaves this much free, so that the sandbox's end can still be recorded.
pub(super) const DISK_RESERVE_BYTES: u64 = 64 << 20;
const TOLERATED: Duration = Duration::from_secs(1);
const WHILE_WRITING: Duration = Duration::from_millis(10);
const WHILE_QUIET: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Gauge {
    cgroup: Option<Cgroup>,
    limits: Limits,
    on_disk: bool,
    pub due: Instant,
    pub hit: Vec<Limit>,
    pub usage: Usage,
    /// Since when the workload has been at each of two limits.
    strained: [(Limit, Option<Instant>); 2],
    first_free_bytes: Option<u64>,
    last_free_bytes: u64,
}

impl Gauge {
    pub(super) fn new(cgroup: Option<Cgroup>, limits: Limits, scratch: Scratch) -> Self {
        Self {
            cgroup,
            limits,
            on_disk: scratch == Scratch::Disk,
            due: Instant::now() + 2 * WHILE_WRITING,
            hit: Vec::new(),
            usage: Usage::default(),
            strained: [(Limit::Pids, None), (Limit::Disk, None)],
            first_free_bytes: None,
            last_free_bytes: 0,
        }
    }

    pub(super) fn read(&mut self, scratch: &Folder) -> io::Result<Vec<Happening>> {
        let now = Instant::now();
        let (mut hit, mut crowded) = (Vec::new(), false);
        if let Some(cgroup) = &self.cgroup {
            let pressure = cgroup.pressure()?;
            hit.extend((pressure.memory_kills > 0).then_some(Limit::Memory));
            hit.extend((pressure.refused_forks > 0).then_some(Limit::Pids));
            // A fork bomb hovers just below the limit.
            crowded = pressure.refused_forks > 0
                && cgroup.processes()? * 10 >= u64::from(self.limits.pids.0) * 9;
            self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(cgroup.memory_bytes()?);
        }

        let space = rustix::fs::fstatvfs(scratch)?;
        let free = space.f_bavail * space.f_frsize;
        let (used, full) = if self.on_disk {
            // What cannot be counted is judged by how the whole disk has filled.
            let lost = self
                .first_free_bytes
                .get_or_insert(free)
                .saturating_sub(free);
            let used = scratch_bytes(scratch).unwrap_or_else(|partial| partial.max(lost));
            (
                used,
                used >= self.limits.disk.0 || free < DISK_RESERVE_BYTES,
            )
        } else {
            (
                space.f_blocks * space.f_frsize - free,
                free == 0 || space.f_ffree == 0,
            )
        };
        self.usage.disk_bytes = self.usage.disk_bytes.max(used);
        hit.extend(full.then_some(Limit::Disk));

        hit.retain(|limit| !self.hit.contains(limit));
        self.hit.extend(&hit);
        let mut happenings: Vec<_> = hit.into_iter().map(Happening::Hit).collect();
        for ((limit, since), strained) in self.strained.iter_mut().zip([crowded, full]) {
            *since = strained.then(|| since.unwrap_or(now));
            // On disk nothing else refuses the writes.
            let at_once = self.on_disk && *limit == Limit::Disk;
            if since.is_some_and(|since| at_once || now - since >= TOLERATED) {
                happenings.push(Happening::Exhausted(*limit));
            }
        }
        let pause = if free == self.last_free_bytes {
            WHILE_QUIET
        } else {
            WHILE_WRITING
        };
        self.last_free_bytes = free;
        self.due = Instant::now() + pause.max(now.elapsed() * 10);
        Ok(happenings)
    }

    /// The last reading, once the workload is gone.
    pub(super) fn close(&mut self, scratch: &Folder) -> io::Result<()> {
        self.read(scratch)?;
        self.usage.cpu_ms = self.cgroup.as_ref().map_or(Ok(0), Cgroup::cpu_ms)?;
        Ok(())
    }
}

/// The room that scratch takes or, as the error, that of the part which could be read.
fn scratch_bytes(scratch: &Folder) -> Result<u64, u64> {
    let (mut bytes, mut linked) = (0, HashSet::new());
    let mut whole = true;
    for name in scratch.names().map_err(|_| 0u64)? {
        // An overlay's work folder is its own, and unreadable.
        if !name.as_encoded_bytes().starts_with(b"work") {
            whole &= add_up(scratch, &name, 0, &mut bytes, &mut linked).is_ok();
        }
    }
    if whole { Ok(bytes) } else { Err(bytes) }
}

fn add_up(
    parent: &Folder,
    name: &std::ffi::OsStr,
    depth: usize,
    bytes: &mut u64,
    linked: &mut HashSet<u64>,
) -> io::Result<()> {
    let Some(stat) = parent.stat(name)? else {
        return Ok(());
    };
    let is_folder = type_of(&stat) == FileType::Directory;
    if is_folder || stat.st_nlink == 1 || linked.insert(stat.st_ino) {
        // An empty file costs the host an inode.
        *bytes += (stat.st_blocks as u64 * 512).max(1024);
    }
    if !is_folder {
        return Ok(());
    }
    let folder = match parent.child(name) {
        _ if depth > DEEPEST => return Err(io::ErrorKind::InvalidData.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        folder => folder?,
    };
    let names = folder.names()?;
    let results = names
        .iter()
        .map(|name| add_up(&folder, name, depth + 1, bytes, linked));
    results.collect::<Vec<_>>().into_iter().collect()
}
