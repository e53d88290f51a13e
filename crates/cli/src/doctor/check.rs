//! One verdict of `doctor`, with what would mend it.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    path::PathBuf,
};

use sandweir_model::{Layer, shown_command};
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok,
    /// It works, with a difference that is worth knowing.
    Note,
    /// Another fault, or the system's policy, kept it from being tried.
    Untried,
    Fault,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Untried => "untried",
            Self::Fault => "fault",
        }
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}

/// All of its text is safe to show.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub advice: Vec<String>,
    pub commands: Vec<Command>,
    /// The value of `--allow-missing` that runs without it.
    pub allow_missing: Option<Layer>,
}

impl Check {
    pub fn new(name: &'static str, status: Status, detail: impl Into<String>) -> Self {
        Self {
            name,
            status,
            detail: detail.into(),
            advice: Vec::new(),
            commands: Vec::new(),
            allow_missing: None,
        }
    }

    pub fn is_fault(&self) -> bool {
        self.status == Status::Fault
    }

    pub fn advise(&mut self, text: impl Into<String>) {
        self.advice.push(text.into());
    }

    /// Commands start in the first column, so that they can be pasted with their input intact.
    pub fn remedy_in_words(&self) -> String {
        let mut parts = Vec::new();
        if !self.advice.is_empty() {
            parts.push(format!("{}: {}", self.name, self.advice.join("\n")));
        }
        let commands: Vec<_> = self.commands.iter().map(Command::to_string).collect();
        parts.push(commands.join("\n"));
        parts.extend(self.allow_missing.map(|layer| {
            let without = match layer {
                Layer::Cgroup => "with no memory or CPU limit",
                Layer::Landlock => "without that second wall",
            };
            format!("Or, to run {without}, give run: --allow-missing {layer}")
        }));
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n")
    }
}

/// A step of a fix. What is shown and what is run both come from this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub argv: Vec<OsString>,
    /// Whole lines.
    pub input: Option<String>,
}

impl Command {
    pub fn new<T: AsRef<OsStr>>(argv: impl IntoIterator<Item = T>) -> Self {
        Self {
            argv: argv.into_iter().map(|word| word.as_ref().into()).collect(),
            input: None,
        }
    }

    pub fn write(path: impl Into<PathBuf>, lines: impl fmt::Display) -> Self {
        Self {
            argv: vec!["tee".into(), path.into().into()],
            input: Some(format!("{}\n", lines.to_string().trim_end())),
        }
    }

    pub fn with<T: AsRef<OsStr>>(mut self, words: impl IntoIterator<Item = T>) -> Self {
        self.argv.extend(Self::new(words).argv);
        self
    }

    /// The same step, done by root on behalf of the user `uid`.
    pub fn by_root(mut self, uid: u32) -> Self {
        if uid != 0 {
            self.argv.insert(0, "sudo".into());
        }
        self
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let command = shown_command(&self.argv);
        match self.input.as_deref().map(str::trim_end) {
            None => f.write_str(&command),
            Some(lines) if lines.contains('\n') => write!(f, "{command} <<'END'\n{lines}\nEND"),
            Some(line) => write!(f, "{} | {command}", shown_command(&["echo", line])),
        }
    }
}

impl Serialize for Command {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
