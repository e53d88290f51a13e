//! Unsafe: a process that puts the terminal back if the supervisor is killed outright.

#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    io::Errno,
    pipe::{PipeFlags, pipe_with},
    process::{Pid, Signal, WaitOptions, kill_process, waitpid},
    stdio::{stdin, stdout},
    termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr},
};

use crate::{
    process::{Forked, close_all_but, exit_now, fork_with},
    signals,
};

/// Dropping it dismisses the guard.
#[derive(Debug)]
pub struct TerminalGuard {
    pid: Pid,
    _alive: OwnedFd,
}

impl TerminalGuard {
    /// Once this process is gone, the guard gives standard input the modes `saved` and writes
    /// `reset` to standard output.
    pub fn start(saved: &Termios, reset: &'static [u8]) -> io::Result<Self> {
        let (watch, alive) = pipe_with(PipeFlags::CLOEXEC)?;
        // SAFETY: the child makes only system calls.
        match unsafe { fork_with(0, None) }? {
            Forked::Parent(pid) => Ok(Self { pid, _alive: alive }),
            Forked::Child => exit_now(guard(&watch, saved, reset).is_err().into()),
        }
    }
}

fn guard(watch: &OwnedFd, saved: &Termios, reset: &[u8]) -> io::Result<()> {
    // It must hold neither the supervisor's lock nor the guest's channel open.
    close_all_but(watch.as_fd())?;
    signals::block(&[Signal::TTOU, Signal::INT, Signal::TERM, Signal::HUP])?;
    while rustix::io::read(watch, &mut [0]) == Err(Errno::INTR) {}
    // A shell that has already taken the terminal back has turned signals on again.
    if !tcgetattr(stdin())?.local_modes.contains(LocalModes::ISIG) {
        tcsetattr(stdin(), OptionalActions::Now, saved)?;
    }
    rustix::io::write(stdout(), reset)?;
    Ok(())
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        if kill_process(self.pid, Signal::KILL).is_ok() {
            let _reaped = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}
