//! Records a command, and looks behind the programs that run another: shells, `env`, `xargs`.

use super::{
    Command, Reader, Stdin, Word,
    options::{Options, Syntax, syntax},
};
use crate::error::shortened;

const SHELLS: &[&str] = &[
    "sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "rbash", "tcsh", "yash", "zsh",
];

const SYNTAX: &[&str] = &["--", "!", "{", "coproc", "if", "until", "while"];

impl Reader {
    pub(super) fn command(&mut self, words: &[Word], stdin: Stdin) {
        let Some((first, arguments)) = words.split_first() else {
            return;
        };
        // After `time --` and the like, the parser takes the shell's own syntax for a program.
        let is_assignment =
            (first.head().split_once('=')).is_some_and(|(name, _)| !name.contains('/'));
        if is_assignment || first.known().is_some_and(|text| SYNTAX.contains(&text)) {
            self.doubt("a keyword or an assignment stands where a program was expected");
            return self.nested(|reader| reader.command(arguments, stdin));
        }
        if first.file_name().is_none() || !first.is_single() {
            let line = shortened(&Word::joined(words).to_string(), 120);
            self.doubt(format!("the program of `{line}` is known only at run time"));
        }
        let Some(program) = first.file_name() else {
            return;
        };
        if !self.admits_command(words) {
            return;
        }
        self.findings.commands.push(Command {
            program: program.into(),
            arguments: arguments.into(),
        });
        self.nested(|reader| reader.behind(program, arguments, stdin));
    }

    fn behind(&mut self, program: &str, arguments: &[Word], stdin: Stdin) {
        let operands = match arguments {
            [first, rest @ ..] if first.known() == Some("--") => rest,
            _ => arguments,
        };
        match program {
            _ if SHELLS.contains(&program) => self.shell(arguments, stdin),
            "eval" => self.script(&Word::joined(operands), stdin),
            "trap" => (operands.iter().take(1)).for_each(|action| self.script(action, None)),
            "." | "source" => (operands.iter().take(1)).for_each(|file| self.file(file, stdin)),
            "alias" => operands.iter().for_each(|alias| self.alias(alias)),
            "find" => self.find(arguments, stdin),
            "parallel" => self.doubt("parallel builds its commands at run time"),
            "hash" if arguments.iter().any(|word| word.could_be("-p")) => {
                self.doubt("hash -p gives a program another name");
            }
            _ => {
                if let Some(subcommand) = program.strip_prefix("git-") {
                    let git = ["git", subcommand].map(Word::literal);
                    self.command(&[&git, arguments].concat(), stdin);
                } else if let Some(syntax) = syntax(program) {
                    self.wrapper(program, &syntax, arguments, stdin);
                }
            }
        }
    }

    fn wrapper(&mut self, program: &str, syntax: &Syntax, arguments: &[Word], stdin: Stdin) {
        let options = Options::read(syntax, arguments);
        let mut command = options.rest.get(syntax.operands..).unwrap_or_default();
        while let ("env" | "sudo", [first, rest @ ..]) = (program, command)
            && first.head().contains('=')
        {
            command = rest;
        }
        let is_unsure = |word: &Word| {
            let is_open_option = word.head().starts_with('-') && !word.head().contains('=');
            !word.is_single() || is_open_option && word.known().is_none()
        };
        if (arguments.iter().take(arguments.len() - command.len())).any(is_unsure) {
            self.doubt(format!("what {program} runs is known only at run time"));
        }
        match program {
            "command" if options.has("vV", "") => {}
            "env" if options.has("S", "split-string") => {
                let strings = options.values("S", "split-string").flatten();
                let words = strings.chain(options.rest).cloned();
                let words = [Word::literal("env")].into_iter().chain(words);
                let line = Word::joined(&words.collect::<Vec<_>>());
                if line.head().contains('\\') {
                    self.doubt("env -S has escapes of its own");
                }
                self.script(&line, stdin);
            }
            "xargs" => self.xargs(&options, command),
            "watch" if !options.has("x", "exec") => self.script(&Word::joined(command), None),
            "runuser" if options.has("u", "user") => self.command(command, stdin),
            "su" | "runuser" | "script" => self.command_option(syntax, arguments, stdin),
            "flock" if command.first().is_some_and(|w| w.head().starts_with('-')) => {
                self.command_option(syntax, command, stdin);
            }
            // With no command, these start a shell.
            "sudo" | "doas" if command.is_empty() && options.has("si", "shell") => {
                self.piped(stdin)
            }
            "chroot" | "fakeroot" | "nsenter" | "pkexec" | "unshare" if command.is_empty() => {
                self.piped(stdin);
            }
            // `exec < file` changes what every later shell reads.
            "exec" if command.is_empty() => self.stdin_may_differ = true,
            _ => self.command(command, stdin),
        }
    }

    /// A program that takes a script with `-c`, before or after its operands.
    fn command_option(&mut self, syntax: &Syntax, mut arguments: &[Word], stdin: Stdin) {
        let mut has_script = false;
        while !arguments.is_empty() {
            let options = Options::read(syntax, arguments);
            for script in options.values("c", "command").flatten() {
                has_script = true;
                self.script(script, stdin);
            }
            arguments = options.rest.get(1..).unwrap_or_default();
        }
        if !has_script {
            self.piped(stdin);
        }
    }

    fn xargs(&mut self, options: &Options, command: &[Word]) {
        if command.is_empty() {
            return self.command(&[Word::literal("echo"), Word::anything()], None);
        }
        let placeholder = options.values("Ii", "replace").last();
        let words: Vec<Word> = match placeholder.map(|word| word.map_or(Some("{}"), Word::known)) {
            None => [command, &[Word::anything()]].concat(),
            Some(None | Some("")) => vec![Word::anything()],
            Some(Some(text)) => command.iter().map(|word| word.filled_in(text)).collect(),
        };
        self.command(&words, None);
    }

    fn find(&mut self, arguments: &[Word], stdin: Stdin) {
        let mut words = arguments.iter();
        while words
            .any(|word| matches!(word.known(), Some("-exec" | "-execdir" | "-ok" | "-okdir")))
        {
            let mut after_placeholder = false;
            let command = words.by_ref().take_while(|word| {
                let text = word.known();
                let ends = text == Some(";") || after_placeholder && text == Some("+");
                after_placeholder = text == Some("{}");
                !ends
            });
            let command: Vec<Word> = command.map(|word| word.filled_in("{}")).collect();
            self.command(&command, stdin);
        }
    }

    /// An alias runs its text with whatever arguments follow it.
    fn alias(&mut self, definition: &Word) {
        if let Some((name, _)) = definition.head().split_once('=') {
            let words = [definition.after(name.len() + 1), Word::literal("$@")];
            self.script(&Word::joined(&words), None);
        } else if definition.known().is_none() {
            self.doubt("an alias is known only at run time");
        }
    }

    fn shell(&mut self, arguments: &[Word], stdin: Stdin) {
        let (mut has_script, mut reads_stdin) = (false, false);
        let mut words = arguments.iter();
        while let Some(option) = (words.as_slice().first().and_then(Word::known))
            .filter(|text| text.starts_with(['-', '+']))
        {
            words.next();
            let values = match option {
                "-" | "--" => break,
                "--version" | "--help" => return,
                "--rcfile" | "--init-file" => 1,
                _ if option.starts_with("--") => 0,
                _ => {
                    has_script |= option.contains('c');
                    reads_stdin |= option.contains('s');
                    option.matches(['o', 'O']).count()
                }
            };
            if words.by_ref().take(values).any(|value| !value.is_single()) {
                self.doubt("a shell's options are known only at run time");
            }
        }
        let operand = words.next();
        match operand {
            Some(script) if has_script => self.script(script, stdin),
            Some(file) if !reads_stdin => self.file(file, stdin),
            _ => {}
        }
        // Given both -c and -s, dash runs both.
        if reads_stdin || !has_script && operand.is_none() {
            self.piped(stdin);
        }
    }

    /// A script in a file is what the command goes on to start, unless the file is a stream.
    fn file(&mut self, file: &Word, stdin: Stdin) {
        let is_stream = |path: &str| {
            path.split('/')
                .any(|name| matches!(name, "dev" | "proc" | "fd"))
        };
        let is_descriptor = |name: &str| name.starts_with("std") || name.parse::<u32>().is_ok();
        match (file.known(), file.file_name()) {
            (Some("/dev/stdin"), _) => self.piped(stdin),
            (_, Some(name))
                if file.is_single()
                    && !file.head().starts_with(['-', '+'])
                    && !(is_descriptor(name) && (file.known().is_none_or(is_stream))) => {}
            _ => self.doubt("a shell's script is known only at run time"),
        }
    }

    fn piped(&mut self, stdin: Stdin) {
        if stdin.is_none() || self.stdin_may_differ {
            self.doubt("a shell reads its script from standard input at run time");
        }
        stdin.iter().for_each(|script| self.script(script, None));
    }
}
