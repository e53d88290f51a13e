//! Sends files into a new sandbox: an earlier sandbox's changes, and a proposal's own files.

use std::{
    cmp::Reverse,
    ffi::OsString,
    io::{self, Write},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use sandweir_guest::{Channel, Entry, Node};
use sandweir_model::{Area, ChangeKind, ChangeState, FileType};
use sandweir_policy::ProposedFile;
use sandweir_store::{Frozen, Pack};

use crate::Layout;

/// What an earlier sandbox left.
#[derive(Debug)]
pub struct Earlier {
    pub frozen: Vec<Frozen>,
    pub pack: Pack,
}

pub fn feed(
    channel: &Channel,
    layout: &Layout,
    earlier: Option<&mut Earlier>,
    files: &[ProposedFile],
) -> io::Result<()> {
    let send = |path: PathBuf, node| {
        channel.send(
            &Some(Entry {
                path: path.into(),
                node,
            }),
            &[],
        )
    };
    if let Some(Earlier { frozen, pack }) = earlier {
        let mut entries: Vec<_> = frozen
            .iter()
            .filter(|it| it.state == ChangeState::Quarantined)
            .collect();
        // Deletions first, from the bottom up. Then the rest, from the top down.
        entries.sort_by_key(|entry| {
            let deleted = entry.kind == ChangeKind::Deleted;
            (Reverse(deleted.then_some(&entry.path)), &entry.path)
        });
        for entry in entries {
            let top = if entry.area == Area::Home {
                &layout.home
            } else {
                &layout.workspace
            };
            let path = top.join(&entry.path);
            let mut below = layout
                .grants
                .iter()
                .filter(|grant| grant.target != *top && grant.target.starts_with(top));
            if below.any(|grant| path.starts_with(&grant.target)) {
                continue;
            }
            let (mode, size, modified_ns) =
                (entry.mode, entry.size, entry.modified_ns.max(0) as u64);
            match (entry.kind, entry.file_type, entry.content) {
                (ChangeKind::Deleted, ..) => send(path, Node::Absent)?,
                (_, FileType::Folder, _) => send(path, Node::Folder { mode })?,
                (_, FileType::Link, Some(content)) => {
                    let mut target = Vec::new();
                    pack.copy(content, size, &mut target)?;
                    send(path, Node::Link(OsString::from_vec(target)))?;
                }
                (_, FileType::File, Some(content)) => {
                    let mode = Some(mode);
                    send(
                        path,
                        Node::File {
                            mode,
                            size,
                            modified_ns,
                        },
                    )?;
                    pack.copy(content, size, &mut channel.stream())?;
                }
                // A socket or pipe means nothing without its process.
                _ => {}
            }
        }
    }
    let modified_ns = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    for ProposedFile { path, content } in files {
        let (mode, size) = (None, content.len() as u64);
        send(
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
