//! How the programs that run another program spell their own options.

use super::Word;

pub(super) struct Syntax {
    /// The letters of the short options that take a value.
    short: &'static str,
    /// The long options that take a value, between spaces.
    long: &'static str,
    /// The letters of those whose value is optional, and so always attached.
    optional: &'static str,
    /// How many operands come before the command.
    pub operands: usize,
}

/// The program's syntax, if it runs the command that its arguments name.
pub(super) fn syntax(program: &str) -> Option<Syntax> {
    let (short, long, operands) = match program {
        "builtin" | "busybox" | "command" | "eatmydata" | "nohup" | "setsid" | "toybox"
        | "unbuffer" | "valgrind" | "ccache" | "sccache" => ("", "", 0),
        _ if program.starts_with("ld-") && program.contains(".so") => {
            ("", "library-path preload audit argv0 inhibit-rpath", 0)
        }
        "chroot" => ("", "userspec groups", 1),
        "chrt" => ("TPD", "sched-runtime sched-period sched-deadline", 1),
        "doas" => ("aCu", "", 0),
        "env" => ("uCSa", "unset chdir split-string argv0", 0),
        "exec" => ("a", "", 0),
        "fakeroot" => ("lisb", "lib faked fd-base", 0),
        "flock" => ("wEc", "wait timeout conflict-exit-code command", 1),
        "ionice" => ("cnpPu", "class classdata pid pgid uid", 0),
        "ltrace" => ("aADeFlnopsuwx", "output library", 0),
        "nice" => ("n", "adjustment", 0),
        "nsenter" => ("tSG", "target setuid setgid", 0),
        "pkexec" => ("u", "user", 0),
        "prlimit" => ("po", "pid output", 0),
        "script" => ("cBEIOTmo", "command log-in log-out log-io log-timing", 0),
        "setpriv" => (
            "",
            "reuid regid groups inh-caps ambient-caps bounding-set",
            0,
        ),
        "stdbuf" => ("ioe", "input output error", 0),
        "strace" => ("abeEIoOpPsSuUX", "output trace attach user env", 0),
        "su" | "runuser" => ("cgGsuw", "command session-command group shell user", 0),
        "sudo" => (
            "aCcDgpRrTtUu",
            "close-from chdir group host prompt chroot role type command-timeout other-user user",
            0,
        ),
        "setarch" => ("", "", 1),
        "ssh-agent" => ("aEOPt", "", 0),
        "taskset" => ("", "", 1),
        "time" => ("fo", "format output", 0),
        "timeout" => ("ks", "kill-after signal", 1),
        "unshare" => (
            "RwSG",
            "root wd setuid setgid map-user map-group propagation",
            0,
        ),
        "watch" => ("nq", "interval equexit", 0),
        "xargs" => (
            "adEILnPs",
            "arg-file delimiter max-args max-procs max-chars process-slot-var",
            0,
        ),
        "xvfb-run" => (
            "efnpsw",
            "error-file auth-file server-num server-args wait",
            0,
        ),
        _ => return None,
    };
    Some(Syntax {
        short,
        long,
        optional: if program == "xargs" { "eil" } else { "" },
        operands,
    })
}

/// The options at the start of a list of arguments, as `getopt_long` reads them.
pub(super) struct Options<'a> {
    given: Vec<(&'a str, Option<Word>)>,
    pub rest: &'a [Word],
}

impl<'a> Options<'a> {
    pub fn read(syntax: &Syntax, arguments: &'a [Word]) -> Self {
        let mut given = Vec::new();
        let mut words = arguments.iter();
        while let Some(word) = (words.as_slice().first()).filter(|w| w.head().starts_with('-')) {
            words.next();
            let head = word.head();
            if word.known() == Some("--") {
                break;
            }
            if let Some(long) = head.strip_prefix("--") {
                let takes_value = || syntax.long.split(' ').any(|name| name.starts_with(long));
                given.push(match long.split_once('=') {
                    Some((name, _)) => (name, Some(word.after(name.len() + 3))),
                    None if takes_value() => (long, words.next().cloned()),
                    None => (long, None),
                });
                continue;
            }
            for (offset, letter) in head.char_indices().skip(1) {
                let end = offset + letter.len_utf8();
                let name = head.get(offset..end).unwrap_or_default();
                let is_optional = syntax.optional.contains(letter);
                if !syntax.short.contains(letter) && !is_optional {
                    given.push((name, None));
                    continue;
                }
                let attached = Some(word.after(end)).filter(|value| value.known() != Some(""));
                let next = || (!is_optional).then(|| words.next().cloned()).flatten();
                given.push((name, attached.or_else(next)));
                break;
            }
        }
        Self {
            given,
            rest: words.as_slice(),
        }
    }

    /// For each use of one of these options, its value. A long name may be abbreviated.
    pub fn values(&self, letters: &str, long: &str) -> impl Iterator<Item = Option<&Word>> {
        let is_meant = move |name: &str| match name.len() {
            0 | 1 => letters.contains(name),
            _ => long.starts_with(name),
        };
        (self.given.iter())
            .filter(move |(name, _)| is_meant(name))
            .map(|(_, value)| value.as_ref())
    }

    pub fn has(&self, letters: &str, long: &str) -> bool {
        self.values(letters, long).next().is_some()
    }
}
