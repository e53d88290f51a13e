//! Writes lines in colour, and writes untrusted names and content so that they only inform.

use std::{
    ffi::OsStr,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use sandweir_model::{Verdict, is_deceptive, shown};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    /// Escape all content that could act on a terminal or hide. Tabs and line ends stay.
    pub terminal: bool,
    pub colour: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Colour {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl From<Verdict> for Colour {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Plain,
            Verdict::Review => Self::Yellow,
            Verdict::Block => Self::Red,
        }
    }
}

impl Style {
    /// What to write before and after text in a colour.
    fn codes(self, colour: Colour) -> (String, &'static str) {
        match colour as u8 {
            code @ 1.. if self.colour => (format!("\x1b[{code}m"), "\x1b[0m"),
            _ => (String::new(), ""),
        }
    }

    /// For text that is already safe to show.
    pub(super) fn paint(self, colour: Colour, text: &str) -> String {
        let (on, off) = self.codes(colour);
        format!("{on}{text}{off}")
    }

    /// Writes one line of a file after a mark, and ends the line whether or not the file does.
    pub(super) fn content(
        self,
        out: &mut dyn Write,
        colour: Colour,
        mark: &str,
        line: &[u8],
    ) -> io::Result<()> {
        let (text, end) = match line.strip_suffix(b"\r\n") {
            Some(text) => (text, "\r\n"),
            None => (line.strip_suffix(b"\n").unwrap_or(line), "\n"),
        };
        let (on, off) = self.codes(colour);
        write!(out, "{on}{mark}")?;
        if self.terminal {
            for (index, part) in text.split(|&byte| byte == b'\t').enumerate() {
                let tab = if index > 0 { "\t" } else { "" };
                write!(out, "{tab}{}", shown(OsStr::from_bytes(part)))?;
            }
        } else {
            out.write_all(text)?;
        }
        write!(out, "{off}{end}")
    }
}

/// A path in git's C quoting. Git leaves a name with spaces bare, but reads it more surely quoted.
pub(super) fn quoted(prefix: &str, path: &Path) -> String {
    let (bytes, mut text) = (path.as_os_str().as_bytes(), String::new());
    let octal = |byte: &u8| format!("\\{byte:03o}");
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\\' | '\t' | '\n' | '\r' => text.extend(c.escape_default()),
                _ if is_deceptive(c) => text.extend(c.to_string().as_bytes().iter().map(octal)),
                _ => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().map(octal));
    }
    if text.contains([' ', '\\']) {
        format!("\"{prefix}{text}\"")
    } else {
        format!("{prefix}{text}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_quoted_only_if_it_needs_to_be() {
        let name = |bytes| quoted("a/", Path::new(OsStr::from_bytes(bytes)));
        assert_eq!(name("größe's".as_bytes()), "a/größe's");
        assert_eq!(name(b"x y"), r#""a/x y""#);
        assert_eq!(
            name(b"\"\n\x1b\xff\xe2\x80\xae"),
            r#""a/\"\n\033\377\342\200\256""#
        );
    }

    #[test]
    fn on_a_terminal_only_tabs_and_line_ends_act() {
        let (terminal, colour, mut out) = (true, false, Vec::new());
        let line = b"\ta\rb\x1b[2J\x9b\r\n";
        (Style { terminal, colour }.content(&mut out, Colour::Green, "+", line)).unwrap();
        assert_eq!(out, b"+\ta\\rb\\x1b[2J\\x9b\r\n");
    }
}
