//! `doctor --fix`: shows the commands, asks, and runs them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Read, Write},
    os::fd::AsFd,
    process::{self, Stdio},
};

use rustix::termios::{QueueSelector, tcflush};
use sandweir_engine::{Error, Result};
use sandweir_model::shown_command;

use super::check::{Check, Command};
use crate::{
    output::{say, say_raw},
    streams::terminal,
};

/// These commands run as root, so the caller's `PATH` does not choose them.
const SYSTEM_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/wrappers/bin";
const LONGEST_ANSWER_BYTES: u64 = 4096;

/// Returns whether any command was run.
pub fn offer(checks: &[Check], is_agreed: bool) -> Result<bool> {
    let mendable: Vec<_> = (checks.iter().filter(|it| !it.commands.is_empty())).collect();
    if mendable.is_empty() {
        if checks.iter().any(Check::is_fault) {
            say("no command can fix this from here; nothing was changed");
        }
        return Ok(false);
    }
    for check in &mendable {
        say(&format!("{}: {}", check.name, check.detail));
        let commands: Vec<_> = check.commands.iter().map(Command::to_string).collect();
        say_raw(format!("{}\n\n{}\n\n", check.advice.join("\n"), commands.join("\n")).as_bytes());
    }
    if !is_agreed {
        let Some(keyboard) = keyboard() else {
            say("there is no terminal to ask on, so nothing was changed; --yes skips the question");
            return Ok(false);
        };
        if !agrees(keyboard).map_err(Error::doing("ask on the terminal"))? {
            say("nothing was changed");
            return Ok(false);
        }
    }
    for check in mendable {
        // A step relies on those before it, and on no other check's.
        if let Err(why) = check.commands.iter().try_for_each(carry_out) {
            say(&format!("the fix for {} stopped: {why}", check.name));
        }
    }
    say("checking again");
    Ok(true)
}

fn keyboard() -> Option<File> {
    let keyboard = match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open("/dev/tty"),
    };
    (keyboard.ok()).filter(|it| io::stderr().is_terminal() && terminal::is_foreground(it.as_fd()))
}

fn agrees(keyboard: File) -> io::Result<bool> {
    // What was typed before the question stood cannot be an answer to it.
    tcflush(&keyboard, QueueSelector::IFlush)?;
    write!(io::stderr(), "Run these commands? [y/N] ")?;
    let mut answer = Vec::new();
    BufReader::new(keyboard.take(LONGEST_ANSWER_BYTES)).read_until(b'\n', &mut answer)?;
    let answer = answer.trim_ascii().to_ascii_lowercase();
    Ok(answer == b"y" || answer == b"yes")
}

fn carry_out(command: &Command) -> std::result::Result<(), String> {
    let Some((program, arguments)) = command.argv.split_first() else {
        return Ok(());
    };
    let run = || {
        let mut child = process::Command::new(program)
            .args(arguments)
            .env("PATH", SYSTEM_PATH)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        let fed = (child.stdin.take().zip(command.input.as_ref()))
            .map_or(Ok(()), |(mut pipe, input)| pipe.write_all(input.as_bytes()));
        let status = child.wait()?;
        if status.success() {
            fed
        } else {
            Err(io::Error::other(status.to_string()))
        }
    };
    run().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => format!("{} is not installed", shown_command(&[program])),
        _ => format!("{}: {error}", shown_command(&command.argv)),
    })
}
