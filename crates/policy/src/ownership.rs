//! Refuses a policy file that anyone but the operator and root could change or replace.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use sandweir_model::shown_command;

use crate::LoadError;

/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// Checks the file, each folder above it, and the same for every link on the way.
pub(crate) fn check(policy: &Path) -> Result<(), LoadError> {
    let unreadable =
        |error: io::Error| LoadError::new(policy, format!("cannot examine the policy: {error}"));
    let operator = rustix::process::geteuid().as_raw();
    // In a user namespace root's files show under another ID, which `/` then has too.
    let system = fs::metadata("/").map_err(unreadable)?.uid();
    let mut paths = vec![std::path::absolute(policy).map_err(unreadable)?];
    let mut links = 0;
    while let Some(path) = paths.pop() {
        for step in path.ancestors() {
            let metadata = fs::symlink_metadata(step).map_err(unreadable)?;
            let (owner, name) = (metadata.uid(), step.display());
            if ![0, operator, system].contains(&owner) {
                let cause = format!("another user (uid {owner}) owns {name}, and so the policy");
                return Err(LoadError::new(policy, cause)
                    .suggest("keep the policy where only you or root own it and its folders"));
            }
            if metadata.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(unreadable(rustix::io::Errno::LOOP.into()));
                }
                paths.push(step.with_file_name(fs::read_link(step).map_err(unreadable)?));
            } else if others_can_write(step, &metadata) {
                let cause = if metadata.is_dir() {
                    format!("other users can replace the policy, because they can write to {name}")
                } else {
                    "other users can write to the policy".into()
                };
                let fix = shown_command(&[Path::new("chmod"), Path::new("go-w"), step]);
                return Err(LoadError::new(policy, cause).suggest(format!("run: {fix}")));
            }
        }
    }
    Ok(())
}

fn others_can_write(path: &Path, metadata: &Metadata) -> bool {
    let mode = metadata.mode();
    // In a sticky folder such as /tmp, only an entry's owner can replace it.
    if metadata.is_dir() && mode & 0o1000 != 0 {
        return false;
    }
    mode & 0o002 != 0 || mode & 0o020 != 0 && !only_owner_is_in_group(path, metadata)
}

/// Many distributions give each user a group of their own, and a umask that lets it write.
fn only_owner_is_in_group(path: &Path, metadata: &Metadata) -> bool {
    // With an access list, the group's bits stand for everyone whom the list names.
    let has_list = rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    let table = |path| fs::read_to_string(path).unwrap_or_default();
    let (users, groups) = (table("/etc/passwd"), table("/etc/group"));
    !has_list && is_private_group(&users, &groups, metadata.uid(), metadata.gid())
}

fn is_private_group(users: &str, groups: &str, uid: u32, gid: u32) -> bool {
    fn rows(table: &str) -> impl Iterator<Item = [&str; 4]> {
        (table.lines()).filter_map(|row| row.split(':').take(4).collect::<Vec<_>>().try_into().ok())
    }
    let (uid, gid) = (uid.to_string(), gid.to_string());
    let primary: Vec<_> = rows(users).filter(|[.., group]| *group == gid).collect();
    let listed: Vec<_> = rows(groups).filter(|[_, _, id, _]| *id == gid).collect();
    let ([[user, _, id, _]], [[group, .., members]]) = (primary.as_slice(), listed.as_slice())
    else {
        return false;
    };
    // Containers commonly put arbitrary users in group 0.
    gid != "0" && *id == uid && group == user && (members.is_empty() || members == user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_private_only_when_its_one_member_is_the_owner() {
        let users = "root:x:0:0::/:\nann:x:7:7::/:\nbo:x:8:8::/:\ncy:x:9:9::/:\ndi:x:10:9::/:";
        let groups = "root:x:0:\nann:x:7:\nbo:x:8:ann\ncy:x:9:";
        assert!(is_private_group(users, groups, 7, 7));
        for (uid, gid) in [(0, 0), (8, 7), (8, 8), (9, 9), (11, 11)] {
            assert!(!is_private_group(users, groups, uid, gid), "{uid}:{gid}");
        }
    }
}
