//! The host's mounts, as `/proc/self/mountinfo` lists them.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

#[derive(Debug, Clone, Default)]
pub struct MountTable(pub(crate) Vec<Mounted>);

#[derive(Debug, Clone)]
pub(crate) struct Mounted {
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
            let (root, point) = (unescaped(fields.nth(3)?), unescaped(fields.next()?));
            let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
            let kind = String::from_utf8_lossy(fields.next()?).into_owned();
            let options = String::from_utf8_lossy(fields.nth(1)?).into_owned();
            Some(Mounted {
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

    /// A mount point strictly below `folder`.
    pub fn point_below(&self, folder: &Path) -> Option<&Path> {
        let mut points = self.0.iter().map(|mounted| mounted.point.as_path());
        points.find(|point| *point != folder && point.starts_with(folder))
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
        let below = |folder| table.point_below(Path::new(folder));
        assert_eq!(below("/srv/my work"), Some(Path::new("/srv/my work/data")));
        assert_eq!(below("/srv/my work/data"), None);
        assert_eq!(below("/srv/my"), None);
    }
}
