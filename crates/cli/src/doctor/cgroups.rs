//! How to get a cgroup that sandboxes' own can be made in.

use std::path::Path;

use sandweir_jail::cgroup::{CONTROLLERS, LEAF, Unavailable};

use super::{
    check::{Check, Command},
    facts::Facts,
    namespaces::docker_run,
};

const DROP_IN: &str = "/etc/systemd/system/user@.service.d";
/// A process that has ended meanwhile needs no moving.
const MOVE_ALL: &str = r#"for p in $(cat "$0"); do echo "$p" > "$1" || :; done"#;

pub fn prescribe(check: &mut Check, why: &Unavailable, facts: &Facts) {
    let lacks_at_top = |name| {
        let top = facts.lineage.first();
        top.is_some_and(|top| !top.controllers.split_whitespace().any(|has| has == name))
    };
    let commands = match why {
        Unavailable::ReadOnly | Unavailable::NotMounted(_) if facts.in_container => {
            check.advise("This is a container. Start it with these options:");
            check.advise(format!("  {}", docker_run(facts)));
            check.advise("Before Docker 28, which has no writable-cgroups, use --privileged.");
            Vec::new()
        }
        Unavailable::ReadOnly => {
            check.advise("In a systemd unit, set ProtectControlGroups=no and Delegate=yes.");
            Vec::new()
        }
        Unavailable::NotMounted(_) => {
            check.advise("Mount one, and check that the kernel has no cgroup_disable= option:");
            check.advise("  mount -t cgroup2 cgroup2 /sys/fs/cgroup");
            Vec::new()
        }
        Unavailable::NotDelegatedV1(folders) => {
            check.advise(
                "Root can make cgroups below this shell's own, and give them to this user.",
            );
            check
                .advise("They last until a reboot, and serve shells that are in the same cgroups.");
            vec![
                Command::new(["mkdir", "-p"]).with(folders),
                Command::new(["chown", &owner(facts)]).with(folders),
            ]
        }
        Unavailable::NoController(name, _) if lacks_at_top(*name) => {
            check.advise(match facts.in_container {
                true => format!("On the host, delegate {name} to the container's engine."),
                false => format!("Add cgroup_enable={name} to the kernel's command line."),
            });
            Vec::new()
        }
        Unavailable::NoController(_, own) if facts.has_systemd => {
            return delegate_controllers(check, own, facts);
        }
        Unavailable::NoController(..) => {
            check.advise("Each cgroup above this one must pass the controllers on.");
            pass_down(facts.lineage.len().saturating_sub(1), facts)
        }
        Unavailable::NotDelegatedV2(..) if facts.has_systemd => start_manager(check, facts),
        Unavailable::NotDelegatedV2(own, _) => delegate_by_hand(check, own, facts),
        Unavailable::Failed(_) => {
            check.advise("Start Sandweir in a cgroup of its own. With systemd:");
            check.advise(format!("  {}", in_scope(facts)));
            Vec::new()
        }
    };
    check.commands = by_root(commands, facts);
}

fn by_root(commands: Vec<Command>, facts: &Facts) -> Vec<Command> {
    (commands.into_iter().map(|it| it.by_root(facts.caller.uid))).collect()
}

fn owner(facts: &Facts) -> String {
    format!("{}:{}", facts.caller.uid, facts.caller.gid)
}

fn in_scope(facts: &Facts) -> String {
    let user = if facts.caller.uid == 0 { "" } else { " --user" };
    format!("systemd-run{user} --scope -p Delegate=yes sandweir ...")
}

/// Before version 252, systemd gives users the memory and pids controllers, and not cpu.
fn delegate_controllers(check: &mut Check, own: &Path, facts: &Facts) {
    let manager = format!("user@{}.service", facts.caller.uid);
    if !own.iter().any(|name| *name == *manager) {
        return check.advise("In this cgroup's systemd unit, set: Delegate=cpu memory pids");
    }
    check.advise("systemd must delegate the cpu, memory and pids controllers to users.");
    let setting = "[Service]\nDelegate=cpu memory pids";
    let commands = vec![
        Command::new(["mkdir", "-p", DROP_IN]),
        Command::write(format!("{DROP_IN}/sandweir.conf"), setting),
        Command::new(["systemctl", "daemon-reload"]),
    ];
    check.commands = by_root(commands, facts);
    // The user's systemd reads which controllers it has only when it starts.
    let runtime = format!("XDG_RUNTIME_DIR=/run/user/{}", facts.caller.uid);
    let restart = ["env", &runtime, "systemctl", "--user", "daemon-reexec"];
    check.commands.push(Command::new(restart));
}

fn start_manager(check: &mut Check, facts: &Facts) -> Vec<Command> {
    let uid = facts.caller.uid;
    if !facts.has_bus {
        let package = if uid == 0 {
            "dbus"
        } else {
            "dbus-user-session"
        };
        check.advise("Sandweir asks systemd for a cgroup over D-Bus, which is not installed.");
        check.advise(format!(
            "Install it (apt-get install {package}), and log in again."
        ));
        return Vec::new();
    }
    if uid == 0 {
        check.advise("Sandweir asks systemd for a cgroup over D-Bus, which must be running.");
        return vec![Command::new(["systemctl", "start", "dbus.socket"])];
    }
    check.advise(
        "This user's own systemd gives out cgroups, and su, sudo and cron do not start it.",
    );
    check.advise("This starts it now and at each boot. In a service, Delegate=yes does as well.");
    vec![
        Command::new(["loginctl", "enable-linger", &uid.to_string()]),
        Command::new(["systemctl", "start", &format!("user@{uid}.service")]),
    ]
}

fn delegate_by_hand(check: &mut Check, own: &Path, facts: &Facts) -> Vec<Command> {
    check.advise("Root can give this user a cgroup below this shell's own, and move the shell in.");
    check.advise("That lasts as long as the shell does.");
    let given = own.join(format!("sandweir-{}", facts.caller.uid));
    let mut commands = pass_down(facts.lineage.len(), facts);
    let files = ["cgroup.procs", "cgroup.subtree_control", "cgroup.threads"];
    let inside = given.join(LEAF);
    commands.push(Command::new(["mkdir", "-p"]).with([&inside]));
    let chown = Command::new(["chown", &owner(facts)]).with([&given]);
    commands.push(chown.with(files.map(|file| given.join(file))));
    // `doctor` itself may be gone by the time that someone pastes these.
    let pids: Vec<_> = facts.pids.iter().map(u32::to_string).collect();
    let enter = r#"for p; do [ ! -d "/proc/$p" ] || echo "$p" > "$0"; done"#;
    let enter = Command::new(["sh", "-c", enter]).with([inside.join("cgroup.procs")]);
    commands.push(enter.with(pids));
    commands
}

/// Enables the controllers in the topmost `depth` cgroups of the lineage. Any but the root must
/// first be emptied of processes.
fn pass_down(depth: usize, facts: &Facts) -> Vec<Command> {
    let mut commands = Vec::new();
    for ancestor in facts.lineage.iter().take(depth) {
        let (folder, leaf) = (&ancestor.folder, ancestor.folder.join(LEAF));
        if !ancestor.is_root {
            let lists = [folder, &leaf].map(|cgroup| cgroup.join("cgroup.procs"));
            commands.push(Command::new(["mkdir", "-p"]).with([&leaf]));
            commands.push(Command::new(["sh", "-c", MOVE_ALL]).with(lists));
        }
        commands.push(Command::write(
            folder.join("cgroup.subtree_control"),
            CONTROLLERS,
        ));
    }
    commands
}
