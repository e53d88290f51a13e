//! Asks the person at the terminal for an approval.
//!
//! The sandbox that needs it does not exist yet. Other sandboxes on this terminal cannot type, and
//! their output is held back while the question stands.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, BorrowedFd},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    termios::{QueueSelector, tcflush},
};
use sandweir_engine::Answer;
use sandweir_model::{Approval, ReviewRequest};

use crate::{approvals, streams::terminal};

/// Undoes what other output may have left on: colours, concealment, character sets, clipped lines,
/// held-back drawing and a scrolling region. Then it starts below all that is on the screen.
const PLAIN_TEXT: &str =
    "\x18\x1b[0m\x0f\x1b(B\x1b[?7h\x1b[4l\x1b[?5l\x1b[?2026l\x1b[?6l\x1b[r\x1b[9999;1H\r\n";
const LONGEST_ANSWER_BYTES: usize = 4096;

pub struct Prompt {
    keyboard: File,
    _turn: File,
    typed: Vec<u8>,
}

/// Where a person can answer, if the question would be seen and this is the foreground job.
pub fn keyboard() -> Option<File> {
    if !io::stderr().is_terminal() {
        return None;
    }
    let keyboard = match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open("/dev/tty"),
    };
    keyboard
        .ok()
        .filter(|keyboard| terminal::is_foreground(keyboard.as_fd()))
}

impl Prompt {
    /// `turn` is the lock that sandboxes take to write to this terminal.
    pub fn show(keyboard: File, turn: File, approval: &Approval) -> io::Result<Self> {
        turn.lock()?;
        // What was typed before the question stood cannot be an answer to it.
        tcflush(&keyboard, QueueSelector::IFlush)?;
        let request = approvals::words(approval);
        let verb = if let Some(ReviewRequest::Release(_)) = approval.request {
            "Release"
        } else {
            "Run"
        };
        write!(
            io::stderr(),
            "{PLAIN_TEXT}sandweir: this needs an approval\n{request}\n{verb} it once? [y/N, or n and a reason] "
        )?;
        Ok(Self {
            keyboard,
            _turn: turn,
            typed: Vec::new(),
        })
    }

    pub fn answer(&mut self) -> io::Result<Option<Answer>> {
        if poll(
            &mut [PollFd::new(&self.keyboard, PollFlags::IN)],
            Some(&Timespec::default()),
        )? == 0
        {
            return Ok(None);
        }
        let mut bytes = [0; 256];
        let count = rustix::io::read(&self.keyboard, &mut bytes)?;
        self.typed.extend(bytes.iter().take(count));
        if count == 0 || self.typed.len() > LONGEST_ANSWER_BYTES {
            return Ok(Some(Answer::Later));
        }
        let typed = String::from_utf8_lossy(&self.typed);
        Ok(typed
            .split_once(['\n', '\r'])
            .map(|(line, _)| understood(line)))
    }

    pub fn is_answered(&self) -> bool {
        self.typed.contains(&b'\n')
    }
}

impl AsFd for Prompt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.keyboard.as_fd()
    }
}

fn understood(line: &str) -> Answer {
    let line = line.trim();
    if ["y", "yes"]
        .iter()
        .any(|yes| line.eq_ignore_ascii_case(yes))
    {
        return Answer::Approve;
    }
    let (first, rest) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
    let is_no = ["n", "no"].iter().any(|no| first.eq_ignore_ascii_case(no));
    let reason = if is_no { rest.trim() } else { line };
    let reason = (!reason.is_empty()).then(|| reason.into());
    Answer::Reject { reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_approves() {
        let reject = |reason: Option<&str>| Answer::Reject {
            reason: reason.map(String::from),
        };
        assert_eq!(understood(" Yes "), Answer::Approve);
        assert_eq!(understood(""), reject(None));
        assert_eq!(understood("no, use a branch"), reject(Some("use a branch")));
        assert_eq!(
            understood("yes but not main"),
            reject(Some("yes but not main"))
        );
    }
}
