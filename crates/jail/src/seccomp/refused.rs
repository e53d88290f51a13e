//! The calls that are refused on purpose, each with its reason.

use syscalls::Sysno;

use super::allowed::calls;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    pub errno: i32,
    pub reason: &'static str,
}

/// Refuses `calls` when every test holds.
pub(super) struct Rule {
    pub calls: &'static [Sysno],
    pub when: &'static [Test],
    pub refusal: Refusal,
}

/// Compares the bits `mask` of an argument's lower half. The kernel reads each argument that is
/// tested here as 32 bits, so the upper half cannot disguise a value.
pub(super) struct Test {
    pub argument: usize,
    pub mask: u32,
    pub values: &'static [u32],
    /// Whether the test holds for the listed values, or for all others.
    pub listed: bool,
}

const fn one_of(argument: usize, values: &'static [u32]) -> Test {
    Test {
        argument,
        mask: u32::MAX,
        values,
        listed: true,
    }
}

const fn none_of(argument: usize, values: &'static [u32]) -> Test {
    Test {
        listed: false,
        ..one_of(argument, values)
    }
}

const fn any_bit(argument: usize, mask: u32) -> Test {
    Test {
        mask,
        ..none_of(argument, &[0])
    }
}

const fn rule(calls: &'static [Sysno], when: &'static [Test], reason: &'static str) -> Rule {
    failing_with(libc::EPERM, calls, when, reason)
}

const fn failing_with(
    errno: i32,
    calls: &'static [Sysno],
    when: &'static [Test],
    reason: &'static str,
) -> Rule {
    let refusal = Refusal { errno, reason };
    Rule {
        calls,
        when,
        refusal,
    }
}

const NAMESPACES: u32 = (libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET) as u32;
const NO_NAMESPACES: &str = "a new namespace would give capabilities, and more kernel to attack";
const NOT_THE_GUEST: &str = "process 1 belongs to the sandbox, not to the workload";
const NO_RARE_SOCKETS: &str = "only Unix, TCP, UDP and routing sockets are offered";

const UNIX: u32 = libc::AF_UNIX as u32;
const INET: u32 = libc::AF_INET as u32;
const INET6: u32 = libc::AF_INET6 as u32;
const NETLINK: u32 = libc::AF_NETLINK as u32;
const SOCKET: &[Sysno] = calls!(socket socketpair);

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    rule(calls!(clone), &[any_bit(0, NAMESPACES)], NO_NAMESPACES),
    rule(calls!(unshare), &[any_bit(0, NAMESPACES | libc::CLONE_NEWTIME as u32)], NO_NAMESPACES),
    rule(calls!(setns), &[], "the workload stays in its own namespaces"),
    rule(calls!(mount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen fsconfig
        fsmount fspick mount_setattr), &[], "the sandbox's mounts are fixed"),
    rule(calls!(open_by_handle_at), &[], "a file handle reaches past mounts"),
    rule(calls!(io_uring_setup io_uring_enter io_uring_register), &[],
        "io_uring does work that this filter would not see"),
    rule(calls!(bpf perf_event_open userfaultfd fanotify_init), &[],
        "it is a common tool for attacking the kernel"),
    rule(calls!(add_key request_key keyctl), &[], "keyrings are shared with the host"),
    rule(calls!(init_module finit_module delete_module kexec_load kexec_file_load reboot swapon
        swapoff acct quotactl syslog vhangup settimeofday clock_settime clock_adjtime adjtimex
        sethostname setdomainname), &[], "it administers the machine"),
    rule(calls!(ioctl),
        &[one_of(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32, libc::TIOCSETD as u32])],
        "it types into a terminal, or loads a driver for one"),
    rule(calls!(seccomp), &[any_bit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)],
        "a listener of the workload's own could let refused calls through"),
    // Linux, 32-bit, an old version number and fixed addresses (for debuggers); and the query.
    rule(calls!(personality),
        &[none_of(0, &[0, 8, 0x20000, 0x20008, 0x40000, 0x40008, u32::MAX])],
        "it weakens the process's memory protections"),
    rule(calls!(kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open prlimit64
        sched_setaffinity sched_setparam sched_setscheduler sched_setattr process_vm_readv
        process_vm_writev), &[one_of(0, &[1])], NOT_THE_GUEST),
    rule(calls!(ptrace setpriority ioprio_set), &[one_of(1, &[1])], NOT_THE_GUEST),
    // Among the other families is vsock, which no network namespace contains.
    failing_with(libc::EAFNOSUPPORT, SOCKET, &[none_of(0, &[UNIX, INET, INET6, NETLINK])],
        NO_RARE_SOCKETS),
    // The default, ICMP, TCP, UDP and ICMPv6.
    failing_with(libc::EPROTONOSUPPORT, SOCKET,
        &[one_of(0, &[INET, INET6]), none_of(2, &[0, 1, 6, 17, 58])], NO_RARE_SOCKETS),
    // Stream and datagram. The default protocol of another type is SCTP or DCCP.
    failing_with(libc::EPERM, SOCKET,
        &[one_of(0, &[INET, INET6]), Test { mask: 0xf, ..none_of(1, &[1, 2]) }], NO_RARE_SOCKETS),
    // Routes and socket statistics.
    failing_with(libc::EPROTONOSUPPORT, SOCKET, &[one_of(0, &[NETLINK]), none_of(2, &[0, 4])],
        NO_RARE_SOCKETS),
];

/// How to answer a call that the filter did not allow.
pub(super) fn refusal(call: Option<Sysno>, args: &[u64; 6]) -> Refusal {
    let holds = |test: &Test| {
        let value = args.get(test.argument).map_or(0, |value| *value as u32);
        test.values.contains(&(value & test.mask)) == test.listed
    };
    let applies = |rule: &&Rule| {
        call.is_some_and(|call| rule.calls.contains(&call)) && rule.when.iter().all(holds)
    };
    let unknown = Refusal {
        errno: libc::ENOSYS,
        reason: "it is not on the allowlist",
    };
    RULES
        .iter()
        .find(applies)
        .map_or(unknown, |rule| rule.refusal)
}
