//! Gets a cgroup v2 subtree with controllers. The kernel gives those only to the children of a
//! cgroup that holds no process itself.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;

use super::{
    parent::{CONTROLLERS, Unavailable, own_folder, writable},
    write,
};
use crate::MountTable;

/// Where the processes of a delegated cgroup go, to make room for sandboxes beside them.
pub const LEAF: &str = "sandweir-callers";
const PATIENCE: Duration = Duration::from_secs(5);
const PASSING: Duration = Duration::from_millis(500);

pub(super) fn subtree(mounts: &MountTable, own: PathBuf) -> Result<PathBuf, Unavailable> {
    let own = match own.parent() {
        Some(parent) if own.ends_with(LEAF) => parent.into(),
        _ => own,
    };
    let access = writable(&own.join("cgroup.subtree_control")).and_then(|()| writable(&own));
    if access == Err(Errno::ROFS) {
        return Err(Unavailable::ReadOnly);
    }
    if access.is_ok() && (lacking(&own, "cgroup.subtree_control")?.is_none() || is_ours(&own)?) {
        return divide(own);
    }
    match enter_scope(mounts) {
        Ok(scope) => divide(scope),
        // Whoever made this user the owner of the cgroup has delegated it by hand.
        Err(_) if access.is_ok() && !rustix::process::geteuid().is_root() => divide(own),
        Err(why) => Err(Unavailable::NotDelegatedV2(own, why)),
    }
}

/// Whether a cgroup may be rearranged without getting in systemd's way.
fn is_ours(own: &Path) -> io::Result<bool> {
    let marked = |name| rustix::fs::getxattr(own, name, &mut [0; 8]).is_ok();
    Ok(
        !fs::exists("/run/systemd/system")?
            || marked("user.delegate")
            || marked("trusted.delegate"),
    )
}

/// The first needed controller that a cgroup's list leaves out.
fn lacking(folder: &Path, list: &str) -> io::Result<Option<&'static str>> {
    let listed = fs::read_to_string(folder.join(list))?;
    let mut needed = CONTROLLERS
        .split(' ')
        .map(|name| name.trim_start_matches('+'));
    Ok(needed.find(|name| !listed.split_whitespace().any(|listed| listed == *name)))
}

fn divide(folder: PathBuf) -> Result<PathBuf, Unavailable> {
    if lacking(&folder, "cgroup.subtree_control")?.is_none() {
        return Ok(folder);
    }
    if let Some(controller) = lacking(&folder, "cgroup.controllers")? {
        return Err(Unavailable::NoController(controller, folder));
    }
    let started = Instant::now();
    loop {
        match write(&folder, "cgroup.subtree_control", CONTROLLERS) {
            Ok(()) => return Ok(folder),
            // It holds processes, and they may fork while they are being moved.
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && started.elapsed() < PATIENCE => {}
            Err(error) => return Err(error.into()),
        }
        let leaf = folder.join(LEAF);
        fs::create_dir_all(&leaf)?;
        let pids = fs::read_to_string(folder.join("cgroup.procs"))?;
        // The kernel lists as 0 a process that the caller cannot name, and so cannot move. One
        // that is only passing through, as a container's runtime does, gets a moment to leave.
        if pids.lines().any(|pid| pid == "0") && started.elapsed() > PASSING {
            let why = format!(
                "{} holds a process of another PID namespace",
                folder.display()
            );
            return Err(io::Error::other(why).into());
        }
        for pid in pids.lines().filter(|pid| *pid != "0") {
            match fs::write(leaf.join("cgroup.procs"), pid) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                other => other?,
            }
        }
    }
}

/// Asks systemd to move this process into a delegated scope of its own.
fn enter_scope(mounts: &MountTable) -> Result<PathBuf, String> {
    if !Path::new("/run/systemd/system").exists() {
        return Err("systemd is not running".into());
    }
    let pid = process::id().to_string();
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let unit = format!("sandweir-{pid}-{}{:09}.scope", now.tv_sec, now.tv_nsec);
    let asked = busctl()
        .args([
            "--timeout=5",
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
        ])
        .args([
            "org.freedesktop.systemd1.Manager",
            "StartTransientUnit",
            "ssa(sv)a(sa(sv))",
        ])
        .args([
            &unit, "fail", "4", "PIDs", "au", "1", &pid, "Delegate", "b", "true",
        ])
        .args([
            "CollectMode",
            "s",
            "inactive-or-failed",
            "Description",
            "s",
            "Sandweir",
            "0",
        ])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("busctl cannot be run: {error}"))?;
    if !asked.status.success() {
        let said = String::from_utf8_lossy(&asked.stderr);
        return Err(format!("systemd gave no scope: {}", said.trim()));
    }
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        let membership = fs::read_to_string("/proc/self/cgroup").map_err(|e| e.to_string())?;
        match own_folder(mounts, &membership, None) {
            Some(own) if own.ends_with(&unit) => return Ok(own),
            _ => thread::sleep(Duration::from_micros(500)),
        }
    }
    Err("systemd did not move this process into its scope".into())
}

/// `busctl` comes with systemd, and spares every start the cost of linking a D-Bus client.
fn busctl() -> Command {
    let mut busctl = Command::new("/usr/bin/busctl");
    let user = rustix::process::geteuid();
    busctl.arg(if user.is_root() { "--system" } else { "--user" });
    // cron, sudo and programs that clear the environment lose the way to the user's bus, and su
    // keeps the way to another's.
    let runtime = PathBuf::from(format!("/run/user/{}", user.as_raw()));
    if runtime.join("bus").exists() {
        busctl.env("XDG_RUNTIME_DIR", runtime);
        busctl.env_remove("DBUS_SESSION_BUS_ADDRESS");
    }
    busctl
}
