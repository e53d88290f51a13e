//! Why a host refuses a sandbox its namespaces, and the fix.

use super::{
    apparmor,
    check::{Check, Command},
    facts::Facts,
};

pub const APPARMOR_RESTRICTS: &str = "kernel.apparmor_restrict_unprivileged_userns";

/// A sysctl, the value at which no sandbox can start, and one at which it can.
struct Switch(&'static str, i64, i64);

const ENOUGH: i64 = 16384;
/// Root holds `CAP_SYS_ADMIN` when it makes a user namespace, which this one exempts.
const ONLY_FOR_USERS: &str = "kernel.unprivileged_userns_clone";
const SWITCHES: &[Switch] = &[
    Switch(ONLY_FOR_USERS, 0, 1),
    Switch("user.max_user_namespaces", 0, ENOUGH),
    Switch("user.max_mnt_namespaces", 0, ENOUGH),
    Switch("user.max_pid_namespaces", 0, ENOUGH),
    Switch("user.max_net_namespaces", 0, ENOUGH),
    Switch("user.max_ipc_namespaces", 0, ENOUGH),
    Switch("user.max_uts_namespaces", 0, ENOUGH),
    Switch("user.max_cgroup_namespaces", 0, ENOUGH),
    // The guest is started from memory.
    Switch("vm.memfd_noexec", 2, 1),
];

pub fn sysctl_names() -> impl Iterator<Item = &'static str> {
    (SWITCHES.iter().map(|switch| switch.0)).chain([APPARMOR_RESTRICTS])
}

pub fn prescribe(check: &mut Check, facts: &Facts) {
    let is = |name: &str, value| facts.sysctls.get(name) == Some(&value);
    let mut commands = Vec::new();
    if facts.in_container {
        check.advise(
            "This is a container. Start it with these options, which weaken its own walls:",
        );
        check.advise(format!("  {}", docker_run(facts)));
    }
    for Switch(name, closed, open) in SWITCHES {
        if is(name, *closed) && !(facts.is_host_root && *name == ONLY_FOR_USERS) {
            check.advise(format!(
                "{name} is {closed}. It must be {open}, which applies to every user."
            ));
            let file = format!("/etc/sysctl.d/99-sandweir-{name}.conf");
            commands.push(Command::write(&file, format!("{name} = {open}")));
            commands.push(Command::new(["sysctl", "-p", &file]));
        }
    }
    if is(APPARMOR_RESTRICTS, 1) && !facts.is_host_root {
        check.advise("AppArmor lets only programs with a profile use user namespaces.");
        if facts.in_container {
            check.advise(
                "Run Sandweir as the container's root, with the options that doctor then prints.",
            );
        } else {
            check.advise("This profile allows them to whatever program is at this binary's path.");
            commands.extend(apparmor::installation(&facts.binary));
        }
    }
    if check.advice.is_empty() {
        check.advise(
            "No setting that Sandweir knows of explains this. Look for a sandbox around it,",
        );
        check.advise("a chroot, RestrictNamespaces= in its systemd unit, or a denial in dmesg.");
    }
    // A container cannot change its host's kernel.
    if !facts.in_container {
        check.commands = (commands.into_iter().map(|it| it.by_root(facts.caller.uid))).collect();
    }
}

/// Docker's seccomp and AppArmor profiles refuse namespaces and mounts, and the kernel refuses a
/// fresh `/proc` while parts of the old one are covered.
pub fn docker_run(facts: &Facts) -> String {
    let options = [
        "seccomp=unconfined",
        "apparmor=unconfined",
        "systempaths=unconfined",
        "writable-cgroups=true",
    ];
    let options = options.map(|option| format!(" --security-opt {option}"));
    let capabilities = match facts.is_host_root {
        true => " --cap-add SYS_ADMIN --cap-add NET_ADMIN --cap-add SYS_PTRACE",
        false => "",
    };
    format!("docker run{}{capabilities} IMAGE", options.concat())
}
