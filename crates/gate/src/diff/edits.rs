//! Finds the lines in which two texts differ, in bounded time and memory.

use std::{
    convert::Infallible,
    ops::Range,
    time::{Duration, Instant},
};

use sandweir_model::Size;
use similar::algorithms::{Algorithm, DiffHook, diff_slices_deadline};

/// A larger file is summarized, and is not merged.
pub const LARGEST_TEXT: Size = Size::mib(4);
/// So is a file with more lines, since the search takes memory for each.
pub const MOST_LINES: usize = 250_000;

const TIME_FOR_ONE: Duration = Duration::from_secs(1);
const TIME_FOR_ALL: Duration = Duration::from_secs(10);

/// Lines of the old text, and the lines of the new text that take their place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Edit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The time left to search. Once it is spent, edits are still right but larger than they need be.
#[derive(Debug)]
pub(super) struct Budget(Duration);

impl Default for Budget {
    fn default() -> Self {
        Self(TIME_FOR_ALL)
    }
}

pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0)
}

pub(super) fn is_too_large(bytes: &[u8]) -> bool {
    bytes.len() as u64 > LARGEST_TEXT.0 || each_line(bytes).nth(MOST_LINES).is_some()
}

/// As for git, only a line feed ends a line, and it is part of that line.
pub(super) fn each_line(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// Two texts, and the edits between them in order. No edit touches the next.
#[derive(Debug)]
pub(super) struct Edits<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    pub list: Vec<Edit>,
}

impl<'a> Edits<'a> {
    pub fn between(old: &'a [u8], new: &'a [u8], budget: &mut Budget) -> Self {
        let (old, new): (Vec<_>, Vec<_>) = (each_line(old).collect(), each_line(new).collect());
        let (mut gaps, start) = (Gaps::default(), Instant::now());
        let deadline = Some(start + budget.0.min(TIME_FOR_ONE));
        let Ok(()) = diff_slices_deadline(Algorithm::Patience, &mut gaps, &old, &new, deadline);
        budget.0 = budget.0.saturating_sub(start.elapsed());
        gaps.close(old.len(), new.len());
        let list = gaps.edits;
        Self { old, new, list }
    }

    pub fn old_length(&self) -> usize {
        self.old.len()
    }

    pub fn old_lines(&self, range: Range<usize>) -> &[&'a [u8]] {
        self.old.get(range).unwrap_or_default()
    }

    pub fn new_lines(&self, range: Range<usize>) -> &[&'a [u8]] {
        self.new.get(range).unwrap_or_default()
    }

    pub fn added(&self) -> u64 {
        self.list.iter().map(|edit| edit.new.len() as u64).sum()
    }

    pub fn removed(&self) -> u64 {
        self.list.iter().map(|edit| edit.old.len() as u64).sum()
    }
}

/// Takes whatever lies between two runs of equal lines as one edit.
#[derive(Default)]
struct Gaps {
    old: usize,
    new: usize,
    edits: Vec<Edit>,
}

impl Gaps {
    fn close(&mut self, old: usize, new: usize) {
        if (old, new) != (self.old, self.new) {
            let (old, new) = (self.old..old, self.new..new);
            self.edits.push(Edit { old, new });
        }
    }
}

impl DiffHook for Gaps {
    type Error = Infallible;

    fn equal(&mut self, old: usize, new: usize, length: usize) -> Result<(), Infallible> {
        if length > 0 {
            self.close(old, new);
            (self.old, self.new) = (old + length, new + length);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_turn_the_old_text_into_the_new_even_with_no_time_left() {
        let text = |seed: u32| -> Vec<u8> {
            let letter = |n: u32| b'a' + ((n + seed).pow(2) / (seed + 1) % (seed + 2)) as u8;
            (0..seed * 3).flat_map(|n| [letter(n), b'\n']).collect()
        };
        for (old, new) in (0..20).flat_map(|a| (0..20).map(move |b| (text(a), text(b)))) {
            for time in [Duration::ZERO, TIME_FOR_ALL] {
                let edits = Edits::between(&old, &new, &mut Budget(time));
                let mut lines = edits.old.clone();
                for edit in edits.list.iter().rev() {
                    lines.splice(edit.old.clone(), edits.new_lines(edit.new.clone()).to_vec());
                }
                assert_eq!(lines.concat(), new);
            }
        }
    }
}
