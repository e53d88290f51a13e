//! One shell word with its quoting removed, and holes where its text is known only at run time.

use std::fmt;

use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::{Reader, script::OPTIONS};

/// No argument can hold a NUL, which leaves it free to stand for unknown text.
const HOLE: char = '\0';

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Word {
    text: String,
    spread: Spread,
}

/// How many arguments a word becomes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Spread {
    #[default]
    One,
    /// Any number that each fit the text, as from a glob.
    Alike,
    /// Any number of any words, as from an unquoted variable.
    Any,
}

impl Word {
    pub fn literal(text: &str) -> Self {
        Self {
            text: text.into(),
            spread: Spread::One,
        }
    }

    pub(super) fn unknown() -> Self {
        Self::literal("\0")
    }

    pub(super) fn anything() -> Self {
        Self {
            spread: Spread::Any,
            ..Self::unknown()
        }
    }

    /// The words as one, the way `eval` joins them.
    pub(super) fn joined(words: &[Self]) -> Self {
        let texts: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        Self::literal(&texts.join(" "))
    }

    pub fn known(&self) -> Option<&str> {
        (!self.text.contains(HOLE)).then_some(&self.text)
    }

    /// The text before the first hole.
    pub fn head(&self) -> &str {
        self.text.split(HOLE).next().unwrap_or_default()
    }

    /// What follows `prefix_len` bytes of the head.
    pub(super) fn after(&self, prefix_len: usize) -> Self {
        Self::literal(self.text.get(prefix_len..).unwrap_or_default())
    }

    /// The word with a hole for each `placeholder`.
    pub(super) fn filled_in(&self, placeholder: &str) -> Self {
        Self {
            text: self.text.replace(placeholder, "\0"),
            spread: self.spread,
        }
    }

    /// The last name of the path, if that much is known.
    pub(super) fn file_name(&self) -> Option<&str> {
        (self.text.rsplit('/').next()).filter(|name| !name.contains(HOLE))
    }

    pub fn is_single(&self) -> bool {
        self.spread == Spread::One
    }

    pub fn splits(&self) -> bool {
        self.spread == Spread::Any
    }

    pub fn could_be(&self, text: &str) -> bool {
        match self.text.rsplit_once(HOLE) {
            None => self.text == text,
            Some(_) if self.splits() => true,
            Some((_, tail)) => (text.strip_prefix(self.head())).is_some_and(|t| t.ends_with(tail)),
        }
    }

    /// As shell text, with a variable in each hole.
    pub(super) fn sketch(&self) -> String {
        self.text.replace(HOLE, "$_")
    }

    fn hole(&mut self, spread: Spread) {
        self.text.push(HOLE);
        self.spread = self.spread.max(spread);
    }

    /// Adds unquoted text, in which wildcards are holes. `source` is the whole word.
    fn push_bare(&mut self, text: &str, source: &str) {
        let has_class = source.split_once('[').is_some_and(|(_, s)| s.contains(']'));
        let has_braces = (source.split_once('{').and_then(|(_, s)| s.rsplit_once('}')))
            .is_some_and(|(inside, _)| inside.contains(',') || inside.contains(".."));
        for c in text.chars() {
            match c {
                '*' | '?' => self.hole(Spread::Alike),
                '[' | ']' if has_class => self.hole(Spread::Alike),
                '{' | '}' if has_braces => self.hole(Spread::Any),
                _ => self.text.push(c),
            }
        }
    }

    /// Adds the inside of `$'...'`.
    fn push_escaped(&mut self, text: &str) {
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            let escape = if c == '\\' { chars.next() } else { None };
            let (radix, most, mut code) = match escape {
                Some('x') => (16, 2, 0),
                Some('u') => (16, 4, 0),
                Some('U') => (16, 8, 0),
                Some(digit @ '0'..='7') => (8, 2, u32::from(digit) - u32::from('0')),
                Some('n') => (0, 0, 0x0a),
                Some('t') => (0, 0, 0x09),
                Some('r') => (0, 0, 0x0d),
                Some('e' | 'E') => (0, 0, 0x1b),
                Some(same @ ('\\' | '\'' | '"' | '?')) => (0, 0, same.into()),
                Some(_) => (0, 0, HOLE.into()),
                None => (0, 0, c.into()),
            };
            for _ in 0..most {
                let digit = chars.next_if(|c| c.is_digit(radix));
                code = (digit.and_then(|c| c.to_digit(radix))).map_or(code, |d| code * radix + d);
            }
            let code = if radix == 8 { code & 0xff } else { code };
            let c = char::from_u32(code).unwrap_or(HOLE);
            self.text.push(c);
            // A NUL ends the string, so nothing after a hole can be relied on.
            if c == HOLE {
                return;
            }
        }
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.replace(HOLE, "..."))
    }
}

impl Reader {
    /// Reads a word, and every command that expanding it runs.
    pub(super) fn word(&mut self, source: &str) -> Word {
        let is_plain = |c: char| c.is_alphanumeric() || "_-+=/.,:@%".contains(c);
        if source.chars().all(is_plain) {
            return Word::literal(source);
        }
        let mut word = Word::default();
        let mut rest = source;
        if source.starts_with('~') {
            let name = |c: char| c.is_alphanumeric() || "~_-+.".contains(c);
            rest = source.trim_start_matches(name);
            word.hole(Spread::One);
        }
        match word::parse(rest, &OPTIONS) {
            Ok(pieces) => self.pieces(&mut word, rest, &pieces, false),
            Err(_) => self.unparsed(&mut word),
        }
        word
    }

    /// Reads text in which only `$` and backquotes are special, such as a here-document.
    pub(super) fn expanded(&mut self, source: &str) -> Word {
        if !source.contains(['$', '`', '\\']) {
            return Word::literal(source);
        }
        let mut word = Word::default();
        let source = joined_lines(source);
        if self.admits_text(&source) {
            self.nested(|reader| match word::parse_heredoc(&source, &OPTIONS) {
                Ok(pieces) => reader.pieces(&mut word, &source, &pieces, true),
                Err(_) => reader.unparsed(&mut word),
            });
        }
        word
    }

    fn pieces(&mut self, word: &mut Word, source: &str, all: &[WordPieceWithSource], quoted: bool) {
        let spread = if quoted { Spread::One } else { Spread::Any };
        for piece in all {
            let written = source.get(piece.start_index..piece.end_index);
            let (written, rest) = (written.unwrap_or_default(), source.get(piece.end_index..));
            match &piece.piece {
                // The parser takes an expansion that it does not understand for plain text.
                WordPiece::Text(_)
                    if written == "$" && rest.is_some_and(|r| r.starts_with(['(', '{', '['])) =>
                {
                    self.unparsed(word);
                }
                WordPiece::Text(text) if !quoted => word.push_bare(text, source),
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => word.text += text,
                WordPiece::AnsiCQuotedText(text) => word.push_escaped(text),
                WordPiece::EscapeSequence(text) => word.text.extend(text.chars().skip(1)),
                WordPiece::DoubleQuotedSequence(inside)
                | WordPiece::GettextDoubleQuotedSequence(inside) => {
                    self.pieces(word, source, inside, true);
                }
                WordPiece::TildeExpansion(_) => word.hole(Spread::One),
                WordPiece::ParameterExpansion(_) => {
                    self.parameter(written);
                    let is_list = written.contains('@') || written.starts_with("${!");
                    word.hole(if is_list { Spread::Any } else { spread });
                }
                WordPiece::CommandSubstitution(text) => {
                    // In its parentheses, so that it fails to parse if it was cut at the wrong one.
                    if !text.trim().is_empty() {
                        self.script(&Word::literal(&format!("(\n{text})")), None);
                    }
                    word.hole(spread);
                }
                WordPiece::BackquotedCommandSubstitution(text) => {
                    let text = text.replace(r"\$", "$").replace(r"\\", r"\");
                    let text = if quoted {
                        text.replace("\\\"", "\"")
                    } else {
                        text
                    };
                    self.script(&Word::literal(&text), None);
                    word.hole(spread);
                }
                WordPiece::ArithmeticExpression(expression) => {
                    self.expanded(&expression.value);
                    if !is_balanced(&expression.value) {
                        self.doubt("an arithmetic expansion may be a command substitution");
                    }
                    word.hole(Spread::One);
                }
            }
        }
    }

    fn parameter(&mut self, written: &str) {
        let Some(inside) = written.strip_prefix("${") else {
            return;
        };
        self.expanded(inside);
        if inside.ends_with("@P}") || inside.contains("<(") || inside.contains(">(") {
            self.doubt("a parameter expansion runs commands that are known only at run time");
        }
    }

    fn unparsed(&mut self, word: &mut Word) {
        self.doubt("a word of the shell text does not parse");
        word.hole(Spread::Any);
    }
}

fn is_balanced(text: &str) -> bool {
    let depth = text.chars().try_fold(0usize, |depth, c| match c {
        '(' => Some(depth + 1),
        ')' => depth.checked_sub(1),
        _ => Some(depth),
    });
    depth == Some(0)
}

/// Removes line continuations. An escaped backslash at the end of a line is none.
pub(super) fn joined_lines(text: &str) -> String {
    let parts = text.split(r"\\").map(|part| part.replace("\\\n", ""));
    parts.collect::<Vec<_>>().join(r"\\")
}
