//! Writes one file's header and hunks in git's format.

use std::{
    io::{self, Write},
    ops::Range,
    path::Path,
};

use super::{
    comparison::Step,
    edits::{Edit, Edits},
    style::{Colour, Style, quoted},
};

const CONTEXT_LINES: usize = 3;

pub(super) struct Printer<'a> {
    pub out: &'a mut dyn Write,
    pub style: Style,
    /// Starts every line. Anything but the empty string hides the lines from `git apply`.
    pub margin: &'static str,
}

impl Printer<'_> {
    /// For text that is already safe to show.
    pub fn line(&mut self, colour: Colour, text: &str) -> io::Result<()> {
        let text = self.style.paint(colour, &format!("{}{text}", self.margin));
        writeln!(self.out, "{text}")
    }

    /// Each line has a mark before it, so that none can pass for a header.
    pub fn content(&mut self, colour: Colour, mark: char, lines: &[&[u8]]) -> io::Result<()> {
        let mark = format!("{}{mark}", self.margin);
        for line in lines {
            self.style.content(self.out, colour, &mark, line)?;
            if !line.ends_with(b"\n") {
                self.line(Colour::Plain, r"\ No newline at end of file")?;
            }
        }
        Ok(())
    }

    pub fn step(&mut self, path: &Path, step: &Step, edits: &Edits<'_>) -> io::Result<()> {
        let [a, b] = ["a/", "b/"].map(|prefix| quoted(prefix, path));
        let mut header = vec![format!("diff --git {a} {b}")];
        match (&step.old, &step.new) {
            (None, Some(new)) => header.push(format!("new file mode {:o}", new.mode)),
            (Some(old), None) => header.push(format!("deleted file mode {:o}", old.mode)),
            (Some(old), Some(new)) if old.mode != new.mode => {
                header.push(format!("old mode {:o}", old.mode));
                header.push(format!("new mode {:o}", new.mode));
            }
            _ => {}
        }
        if !edits.list.is_empty() {
            for (mark, name, side) in [("---", &a, &step.old), ("+++", &b, &step.new)] {
                let name = if side.is_some() { name } else { "/dev/null" };
                header.push(format!("{mark} {name}"));
            }
        }
        for line in header {
            self.line(Colour::Bold, &line)?;
        }
        let are_near = |a: &Edit, b: &Edit| b.old.start - a.old.end <= 2 * CONTEXT_LINES;
        (edits.list.chunk_by(are_near)).try_for_each(|near| self.hunk(edits, near))
    }

    fn hunk(&mut self, edits: &Edits<'_>, near: &[Edit]) -> io::Result<()> {
        let Some((first, last)) = near.first().zip(near.last()) else {
            return Ok(());
        };
        let above = CONTEXT_LINES.min(first.old.start);
        let below = CONTEXT_LINES.min(edits.old_length() - last.old.end);
        let old = first.old.start - above..last.old.end + below;
        let new = first.new.start - above..last.new.end + below;
        let heading = format!("@@ -{} +{} @@", span(&old), span(&new));
        self.line(Colour::Cyan, &heading)?;
        let mut done = old.start;
        for edit in near {
            self.content(Colour::Plain, ' ', edits.old_lines(done..edit.old.start))?;
            self.content(Colour::Red, '-', edits.old_lines(edit.old.clone()))?;
            self.content(Colour::Green, '+', edits.new_lines(edit.new.clone()))?;
            done = edit.old.end;
        }
        self.content(Colour::Plain, ' ', edits.old_lines(done..old.end))
    }
}

/// Lines count from one, and an empty span is named by the line before it.
fn span(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}
