//! The host's mounts, as `/proc/self/mountinfo` lists them.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read},
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

#[derive(Debug, Clone, Default)]
pub struct MountTable(pub(crate) Vec<Mounted>);

#[derive(Debug, Clone)]
pub(crate) struct Mounted {
    device: Vec<u8>,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
}

impl MountTable {
    pub fn read() -> io::Result<Self> {
        // The kernel formats the table anew for each read, so ask for it whole.
        let mut text = Vec::with_capacity(32 * 1024);
        fs::File::open("/proc/self/mountinfo")?.read_to_end(&mut text)?;
        Ok(Self::parse(&text))
    }

    pub fn parse(text: &[u8]) -> Self {
        let mounted = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ');
            let device = fields.nth(2)?.into();
            let (root, point) = (unescaped(fields.next()?), unescaped(fields.next()?));
            let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
            let kind = String::from_utf8_lossy(fields.next()?).into_owned();
            let options = String::from_utf8_lossy(fields.nth(1)?).into_owned();
            Some(Mounted {
                device,
                root,
                point,
                kind,
                options,
            })
        };
        let lines = text.split(|byte| *byte == b'\n');
        Self(lines.filter_map(mounted).collect())
    }

    /// Where file systems that show the kernel's own state are mounted.
    pub fn kernel_points(&self) -> impl Iterator<Item = &Path> {
        const KINDS: &[&str] = &[
            "proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "debugfs", "tracefs",
        ];
        let kernels = self
            .0
            .iter()
            .filter(|mounted| KINDS.contains(&mounted.kind.as_str()));
        kernels.map(|mounted| mounted.point.as_path())
    }

    /// The mount points strictly below `folder`.
    pub fn points_below(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let points = self.0.iter().map(|mounted| mounted.point.as_path());
        points.filter(move |point| *point != folder && point.starts_with(folder))
    }

    /// The other paths at which bind mounts show the same file. `path` is free of links.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        let around = self
            .0
            .iter()
            .filter(|mounted| path.starts_with(&mounted.point));
        let Some(own) = around.max_by_key(|mounted| &mounted.point) else {
            return Vec::new();
        };
        let in_file_system = own.root.join(path.strip_prefix(&own.point).unwrap_or(path));
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let alias = |other: &Mounted| {
            let below = in_file_system.strip_prefix(&other.root).ok()?;
            let alias: PathBuf = other.point.components().chain(below.components()).collect();
            // Another mount may cover it.
            (alias != path && identity(&alias)? == identity(path)?).then_some(alias)
        };
        self.0
            .iter()
            .filter(|other| other.device == own.device)
            .filter_map(alias)
            .collect()
    }
}

/// The kernel writes a space, tab, line break or backslash as three octal digits.
fn unescaped(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match field {
            [b'\\', a, b, c, rest @ ..] => (((a & 3) << 6) | ((b & 7) << 3) | (c & 7), rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes).into(),
        };
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_with_a_space_is_found_below_its_folder() {
        let table =
            MountTable::parse(b"9 1 0:5 / /srv/my\\040work/data rw shared:1 - tmpfs x rw\n");
        let below = |folder: &'static str| table.points_below(Path::new(folder)).next();
        assert_eq!(below("/srv/my work"), Some(Path::new("/srv/my work/data")));
        assert_eq!(below("/srv/my work/data"), None);
        assert_eq!(below("/srv/my"), None);
    }
}
