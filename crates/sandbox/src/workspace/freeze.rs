//! Reads a stopped sandbox's changes out of scratch.
//!
//! The walk follows the overlay's upper layer, so its cost follows the changes. It reads a host
//! folder whole only where that was deleted, replaced or renamed.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, Stat},
    io::Errno,
};
use sandweir_model::{Area, Base, ChangeKind, Digest, FileType};
use sandweir_store::PackWriter;

use super::{
    HOME, UPPER,
    ignored::Ignored,
    recorder::{ChangeSet, Difference, Freezing, Recorder, file_type, mode, nanoseconds},
};
use crate::{
    Grant, Remains, Result,
    error::Doing,
    folder::{DEEPEST, Folder, type_of},
};

/// The kernel opens no longer path.
const LONGEST_PATH_BYTES: usize = 4095;

pub fn freeze(remains: &Remains, freezing: &Freezing<'_>, pack: PackWriter) -> Result<ChangeSet> {
    let mut recorder = Recorder::new(pack, freezing);
    let home = freezing.resumable.then_some((Area::Home, HOME, None));
    let workspace = (Area::Workspace, UPPER, freezing.layout.workspace_grant());
    for (area, name, grant) in [workspace].into_iter().chain(home) {
        let upper = unlocked(&remains.scratch, name.as_ref())
            .and_then(|_| remains.scratch.child(name))
            .doing("open the sandbox's scratch")?;
        if upper
            .names()
            .doing("read the sandbox's scratch")?
            .is_empty()
        {
            continue;
        }
        let top = grant.map(|grant| Folder::open(&grant.source).doing_at("read", &grant.source));
        let top = top.transpose()?;
        let mut walk = Walk {
            freezing,
            grant,
            top: top.as_ref(),
            marks: remains.marks,
            area,
            rules: grant
                .map(|grant| Ignored::above(&grant.source))
                .unwrap_or_default(),
            recorder: &mut recorder,
        };
        let place = Place::default();
        let view = View {
            upper: Some(upper),
            lower: walk.lower(Path::new("")),
        };
        walk.folder(&view, top.as_ref(), &place)?;
    }
    recorder.finish()
}

/// What the workload saw as one folder: the upper layer's, over the host's at some path.
#[derive(Default)]
struct View {
    upper: Option<Folder>,
    lower: Option<(Folder, PathBuf)>,
}

/// A path below the workspace, and what the rules say of it.
#[derive(Default, Clone)]
struct Place {
    path: PathBuf,
    /// The topmost path above it, or itself, that `.gitignore` covers.
    ignored_top: Option<PathBuf>,
    kept: bool,
}

/// A file that the workload saw, and the folder that holds it.
struct Seen<'a> {
    stat: Stat,
    folder: &'a Folder,
    in_scratch: bool,
}

struct Walk<'a> {
    freezing: &'a Freezing<'a>,
    grant: Option<&'a Grant>,
    top: Option<&'a Folder>,
    marks: &'static str,
    area: Area,
    rules: Ignored,
    recorder: &'a mut Recorder,
}

impl Walk<'_> {
    /// Compares a view with the host's folder at the same place. Returns whether the host has
    /// something there that the view lacks and that is not recorded as deleted.
    fn folder(&mut self, view: &View, host: Option<&Folder>, place: &Place) -> Result<bool> {
        let in_place = view
            .lower
            .as_ref()
            .is_some_and(|(_, path)| *path == place.path);
        let lower = view.lower.as_ref().map(|(folder, _)| folder);
        let others = [lower, host].into_iter().flatten().filter(|_| !in_place);
        let mut names = BTreeSet::<OsString>::new();
        for folder in view.upper.iter().chain(others) {
            names.extend(folder.names().doing_at("read", &place.path)?);
        }
        let host_path = self.freezing.layout.workspace.join(&place.path);
        self.rules
            .enter(host.filter(|_| place.ignored_top.is_none()), &host_path);
        let mut leaves_something = false;
        for name in &names {
            if !self.recorder.is_full() {
                leaves_something |= self.entry(view, host, place, name)?;
            }
        }
        self.rules.leave();
        Ok(leaves_something)
    }

    fn entry(
        &mut self,
        view: &View,
        host: Option<&Folder>,
        parent: &Place,
        name: &OsStr,
    ) -> Result<bool> {
        let path = parent.path.join(name);
        if self.is_mount_point(&path) {
            return Ok(true);
        }
        let seen = self.seen(view, name).doing_at("read", &path)?;
        let before = host
            .map_or(Ok(None), |host| host.stat(name))
            .doing_at("read", &path)?;
        let was_hidden = before.is_some() && self.hides(&path);
        let before = before.filter(|_| !was_hidden);
        let Some(stat) = seen.as_ref().map(|seen| seen.stat).or(before) else {
            return Ok(was_hidden);
        };
        let is_folder = |stat: &Stat| file_type(stat) == FileType::Folder;
        let place = self.place(parent, path, is_folder(&stat));
        let area = match &place.ignored_top {
            Some(_) if !place.kept => self.freezing.resumable.then_some(Area::Ignored),
            _ => Some(self.area),
        };
        let may_hold_kept = is_folder(&stat) && !self.freezing.keep.is_empty();
        if let Some(top) = place
            .ignored_top
            .as_ref()
            .filter(|_| !place.kept && !may_hold_kept)
        {
            self.recorder.drop_top(top);
            if area.is_none() {
                return Ok(true);
            }
        }
        let mut difference = Difference {
            area: area.unwrap_or(Area::Ignored),
            path: &place.path,
            kind: match (&seen, before) {
                (None, _) => ChangeKind::Deleted,
                (_, None) => ChangeKind::Added,
                _ => ChangeKind::Modified,
            },
            stat: &stat,
            base: match before {
                _ if was_hidden => Base::Hidden,
                None if self.was_deleted_meanwhile(seen.as_ref(), host, name) => Base::Unknown,
                None => Base::Absent,
                // A folder's time changes with its entries, and those are judged one by one.
                Some(before) if !is_folder(&before) && self.is_later(&before) => Base::Unknown,
                Some(_) => Base::Unchanged,
            },
            listed: true,
        };
        let too_long = place.path.as_os_str().len() > LONGEST_PATH_BYTES;
        if too_long || place.path.components().count() > DEEPEST {
            let why =
                format!("it lies more than {DEEPEST} folders or {LONGEST_PATH_BYTES} bytes deep");
            self.recorder.bare(&difference, Some(why));
            return Ok(true);
        }

        let (mut leaves_something, count) = (false, self.recorder.count());
        let was_folder = before.as_ref().is_some_and(is_folder);
        if was_folder || is_folder(&stat) {
            let inner = match &seen {
                Some(seen) if is_folder(&stat) => self
                    .descend(view, seen, name)
                    .doing_at("read", &place.path)?,
                _ => View::default(),
            };
            // An unreadable host folder was unreadable inside too, so it holds nothing that changed.
            let host = host
                .filter(|_| was_folder)
                .and_then(|host| host.child(name).ok());
            leaves_something = self.folder(&inner, host.as_ref(), &place)?;
        }
        let has_changes_below = self.recorder.count() > count;
        match (&seen, file_type(&stat)) {
            _ if area.is_none() => return Ok(true),
            (None, _) if leaves_something => return Ok(true),
            (None, _) => {
                difference.listed = !has_changes_below;
                self.recorder.bare(&difference, None);
            }
            (Some(_), FileType::Folder) => {
                if !before.is_some_and(|before| was_folder && mode(&before) == mode(&stat)) {
                    let implied = before.is_none() && mode(&stat) == 0o755;
                    difference.listed = !(implied && (has_changes_below || leaves_something));
                    self.recorder.bare(&difference, None);
                }
            }
            (Some(_), FileType::Special) => self.recorder.bare(&difference, None),
            (Some(seen), _) => {
                if !host
                    .zip(before)
                    .is_some_and(|(host, before)| is_same(seen, (host, &before), name))
                {
                    if leaves_something {
                        difference.base = Base::Hidden;
                    }
                    self.recorder.with_content(
                        &difference,
                        (seen.folder, name),
                        seen.in_scratch,
                    )?;
                }
            }
        }
        Ok(area != Some(self.area))
    }

    fn seen<'v>(&self, view: &'v View, name: &OsStr) -> io::Result<Option<Seen<'v>>> {
        let at = |folder, in_scratch| {
            move |stat| Seen {
                stat,
                folder,
                in_scratch,
            }
        };
        if let Some(upper) = &view.upper
            && let Some(stat) = unlocked(upper, name)?
        {
            let is_whiteout =
                type_of(&stat) == rustix::fs::FileType::CharacterDevice && stat.st_rdev == 0;
            return Ok(Some(stat).filter(|_| !is_whiteout).map(at(upper, true)));
        }
        match &view.lower {
            Some((lower, path)) if !self.hides(&path.join(name)) => {
                Ok(lower.stat(name)?.map(at(lower, false)))
            }
            _ => Ok(None),
        }
    }

    fn descend(&self, parent: &View, seen: &Seen<'_>, name: &OsStr) -> io::Result<View> {
        let upper = seen
            .in_scratch
            .then(|| seen.folder.child(name))
            .transpose()?;
        let mark = |mark| {
            upper
                .as_ref()
                .map_or(Ok(None), |upper| self.mark(upper, mark))
        };
        let beside = |name: &OsStr| Some(parent.lower.as_ref()?.1.join(name));
        let lower = match (mark("opaque")?.as_deref(), mark("redirect")?.as_deref()) {
            (Some(b"y"), _) => None,
            (_, Some([b'/', from_top @ ..])) => Some(OsStr::from_bytes(from_top).into()),
            (_, Some(old_name)) => beside(OsStr::from_bytes(old_name)),
            (_, None) => beside(name),
        };
        let lower = lower.and_then(|path| self.lower(&path));
        Ok(View { upper, lower })
    }

    /// Only the marks that this overlay obeys: the workload can set the other kind itself.
    fn mark(&self, upper: impl AsFd, mark: &str) -> io::Result<Option<Vec<u8>>> {
        let mut value = [0; 4096];
        match rustix::fs::fgetxattr(upper, format!("{}{mark}", self.marks), &mut value) {
            _ if self.grant.is_none() => Ok(None),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            length => Ok(value.get(..length?).map(Vec::from)),
        }
    }

    /// The host's folder at `path`, if the workload could see one there.
    fn lower(&self, path: &Path) -> Option<(Folder, PathBuf)> {
        let plain = path
            .components()
            .all(|name| matches!(name, Component::Normal(_)));
        let visible = plain && !path.ancestors().any(|above| self.hides(above));
        let folder = self
            .top
            .filter(|_| visible)?
            .child(Path::new(".").join(path))
            .ok()?;
        Some((folder, path.into()))
    }

    fn place(&self, parent: &Place, path: PathBuf, is_folder: bool) -> Place {
        let host_path = self.freezing.layout.workspace.join(&path);
        let covered = || {
            self.rules
                .covers(&host_path, is_folder)
                .then(|| path.clone())
        };
        Place {
            ignored_top: parent.ignored_top.clone().or_else(covered),
            kept: parent.kept || self.freezing.keep.matches(&host_path),
            path,
        }
    }

    fn hides(&self, path: &Path) -> bool {
        self.grant.is_some_and(|grant| grant.hides(path))
    }

    /// Where there is no overlay, a mount's point is made in scratch itself.
    fn is_mount_point(&self, path: &Path) -> bool {
        let layout = self.freezing.layout;
        let top = if self.area == Area::Home {
            &layout.home
        } else {
            &layout.workspace
        };
        self.grant.is_none()
            && layout
                .grants
                .iter()
                .any(|grant| grant.target == top.join(path))
    }

    /// Whether a file that the host lacks was copied up from it, in a folder that has since changed.
    fn was_deleted_meanwhile(
        &self,
        seen: Option<&Seen<'_>>,
        host: Option<&Folder>,
        name: &OsStr,
    ) -> bool {
        let has_changed = host
            .and_then(|host| rustix::fs::fstat(host).ok())
            .is_some_and(|it| self.is_later(&it));
        let file = seen.filter(|seen| {
            has_changed && seen.in_scratch && file_type(&seen.stat) == FileType::File
        });
        let file = file.and_then(|seen| seen.folder.file(name).ok());
        file.is_some_and(|file| {
            self.mark(&file, "origin")
                .is_ok_and(|origin| origin.is_some())
        })
    }

    fn is_later(&self, host: &Stat) -> bool {
        nanoseconds(host.st_ctime, host.st_ctime_nsec) > self.freezing.base_ns
    }
}

/// Looks at an entry of scratch. If it is a folder that the workload locked, this unlocks it.
fn unlocked(folder: &Folder, name: &OsStr) -> io::Result<Option<Stat>> {
    let stat = folder.stat(name)?;
    if stat.is_some_and(|stat| file_type(&stat) == FileType::Folder && mode(&stat) & 0o500 != 0o500)
    {
        // It is no link, and no process is left that could make it one.
        rustix::fs::chmodat(folder, name, 0o500.into(), AtFlags::empty())?;
    }
    Ok(stat)
}

/// Opening a file for writing copies it up, whether or not it is then changed.
fn is_same(seen: &Seen<'_>, (host, before): (&Folder, &Stat), name: &OsStr) -> bool {
    let outline = |stat: &Stat| (file_type(stat), mode(stat), stat.st_size);
    let content = |folder: &Folder| match file_type(before) {
        FileType::Link => folder.link(name).map(Digest::of).ok(),
        _ => folder.file(name).and_then(Digest::of_reader).ok(),
    };
    outline(&seen.stat) == outline(before)
        && content(host).is_some_and(|it| Some(it) == content(seen.folder))
}
