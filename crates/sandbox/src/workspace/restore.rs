//! Sends files into a new sandbox: an earlier sandbox's changes, and a proposal's own files.

use std::{
    cmp::Reverse,
    collections::HashMap,
    ffi::OsString,
    io::{self, Write},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use sandweir_guest::{Channel, Entry, Node};
use sandweir_model::{Area, ChangeKind, FileType};
use sandweir_policy::ProposedFile;
use sandweir_store::{Frozen, Pack};

use crate::{Grant, Layout};

/// What an earlier sandbox left.
#[derive(Debug)]
pub struct Earlier {
    pub frozen: Vec<Frozen>,
    pub pack: Pack,
    /// The time from which its changes' bases count.
    pub base_ns: i64,
}

fn send(channel: &Channel, path: PathBuf, node: Node) -> io::Result<()> {
    let path = path.into();
    channel.send(&Some(Entry { path, node }), &[])
}

impl Earlier {
    fn feed(&mut self, channel: &Channel, layout: &Layout) -> io::Result<()> {
        let mut entries: Vec<_> = self
            .frozen
            .iter()
            .filter(|it| is_wanted(it, layout))
            .collect();
        // Deletions first, from the bottom up. Then the rest, from the top down.
        entries.sort_by_key(|entry| {
            let deleted = entry.kind == ChangeKind::Deleted;
            (Reverse(deleted.then_some(&entry.path)), &entry.path)
        });
        let mut first_names = HashMap::<i64, PathBuf>::new();
        for entry in entries {
            let path = top(entry, layout).join(&entry.path);
            let first_name = entry.inode.and_then(|inode| first_names.get(&inode));
            match (entry.kind, entry.file_type, entry.content, first_name) {
                (ChangeKind::Deleted, ..) => send(channel, path, Node::Absent)?,
                (_, FileType::Folder, ..) => {
                    send(channel, path, Node::Folder { mode: entry.mode })?
                }
                (_, FileType::Link, Some(content), _) => {
                    let mut target = Vec::new();
                    self.pack.copy(content, entry.size, &mut target)?;
                    send(channel, path, Node::Link(OsString::from_vec(target)))?;
                }
                (_, FileType::File, _, Some(first)) => {
                    send(channel, path, Node::HardLink(first.into()))?
                }
                (_, FileType::File, Some(content), None) => {
                    first_names.extend(entry.inode.map(|inode| (inode, path.clone())));
                    let (mode, size, modified_ns) = (
                        Some(entry.mode),
                        entry.size,
                        entry.modified_ns.max(0) as u64,
                    );
                    send(
                        channel,
                        path,
                        Node::File {
                            mode,
                            size,
                            modified_ns,
                        },
                    )?;
                    self.pack.copy(content, size, &mut channel.stream())?;
                }
                // A socket or pipe means nothing without its process.
                _ => {}
            }
        }
        Ok(())
    }
}

fn top<'a>(entry: &Frozen, layout: &'a Layout) -> &'a Path {
    if entry.area == Area::Home {
        &layout.home
    } else {
        &layout.workspace
    }
}

/// A changed copy of a host file that is hidden now stays out, as does what a mount would cover.
fn is_wanted(entry: &Frozen, layout: &Layout) -> bool {
    let top = top(entry, layout);
    let path = top.join(&entry.path);
    let keeps_out = |grant: &Grant| match grant.target == top {
        true => {
            entry.kind != ChangeKind::Added
                && entry.path.ancestors().any(|above| grant.hides(above))
        }
        false => grant.target.starts_with(top) && path.starts_with(&grant.target),
    };
    !entry.applied && !layout.grants.iter().any(keeps_out)
}

pub fn feed(
    channel: &Channel,
    layout: &Layout,
    earlier: Option<&mut Earlier>,
    files: &[ProposedFile],
) -> io::Result<()> {
    earlier.map_or(Ok(()), |earlier| earlier.feed(channel, layout))?;
    let modified_ns = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    for ProposedFile { path, content } in files {
        let (mode, size) = (None, content.len() as u64);
        send(
            channel,
            layout.workspace.join(path),
            Node::File {
                mode,
                size,
                modified_ns,
            },
        )?;
        channel.stream().write_all(content)?;
    }
    channel.send(&None::<Entry>, &[])
}
