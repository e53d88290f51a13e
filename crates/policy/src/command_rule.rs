//! One `[[commands]]` rule, and whether a command's arguments match it.

use std::collections::HashMap;

use sandweir_model::{Effect, Risk};

use crate::{
    LoadError,
    document::Document,
    format::{self, Table},
    shell::{Command, Word},
};

const MAX_WORDS: usize = 32;

/// Rules by the name of their program.
#[derive(Debug, Default)]
pub(crate) struct CommandRules(HashMap<String, Vec<CommandRule>>);

#[derive(Debug)]
pub(crate) struct CommandRule {
    /// The words up to the rule's first option: the command's first operands, in order.
    leading: Vec<String>,
    /// The other words, which may stand anywhere.
    anywhere: Vec<String>,
    pub decision: Effect,
    pub risk: Option<Risk>,
    pub reason: Option<String>,
    /// The `match` list, as TOML.
    pub written: String,
    pub line: usize,
    /// Tells apart rules that share a line.
    pub offset: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Match {
    Sure,
    /// It depends on words that are known only at run time.
    Possible,
}

impl CommandRules {
    pub fn compile(
        document: &Document,
        tables: Vec<Table<format::Command>>,
    ) -> Result<Self, LoadError> {
        let mut rules = Self::default();
        for Table(table) in tables {
            let offset = table.words.span().start;
            let mut leading = table.words.into_inner();
            if let Some((cause, fix)) = fault(&leading) {
                let cause = format!("this rule can never match: {cause}");
                return Err(document.error(offset, cause).suggest(fix));
            }
            let written = toml::Value::from(leading.clone()).to_string();
            let program = leading.remove(0);
            let first_option = leading.iter().position(|word| is_option(word));
            let anywhere = leading.split_off(first_option.unwrap_or(leading.len()));
            rules.0.entry(program).or_default().push(CommandRule {
                leading,
                anywhere,
                decision: table.decision.unwrap_or(Effect::Allow),
                risk: table.risk,
                reason: table.reason,
                written,
                line: document.line(offset),
                offset,
            });
        }
        Ok(rules)
    }

    pub fn naming(&self, program: &str) -> &[CommandRule] {
        self.0.get(program).map_or(&[], Vec::as_slice)
    }
}

/// Why these words match no command, and what to write instead.
fn fault(words: &[String]) -> Option<(&'static str, String)> {
    let meant = |words: Vec<&str>| format!("did you mean match = {}?", toml::Value::from(words));
    let example = || "write it like match = [\"git\", \"push\"]".to_owned();
    let Some((program, arguments)) = words.split_first().filter(|(name, _)| !name.is_empty())
    else {
        return Some(("it names no program", example()));
    };
    let arguments = arguments.iter().map(String::as_str);
    if words.len() > MAX_WORDS || words.iter().any(|word| word.contains('\0')) {
        Some(("it has over 32 words, or a NUL byte", example()))
    } else if words.iter().any(|word| word.contains('*')) {
        let fix = "leave the wildcard out: a rule matches whatever follows its words";
        Some(("`*` is not a wildcard here", fix.into()))
    } else if program.contains(char::is_whitespace) {
        let words = program.split_whitespace().chain(arguments).collect();
        Some(("each word is an item of its own", meant(words)))
    } else {
        let (_, name) = program.rsplit_once('/')?;
        let words = [name].into_iter().chain(arguments).collect();
        Some(("a program is judged by its name alone", meant(words)))
    }
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

/// A command's arguments, sorted once for all the rules on its program.
pub(crate) struct Arguments<'a> {
    all: &'a [Word],
    /// Those that may be operands.
    operands: Vec<Operand<'a>>,
    has_holes: bool,
}

struct Operand<'a> {
    word: &'a Word,
    known: Option<&'a str>,
    /// It may instead be an option, an option's value, or nothing at all.
    is_doubtful: bool,
}

impl<'a> Arguments<'a> {
    pub fn of(command: &'a Command) -> Self {
        let mut operands: Vec<Operand> = Vec::new();
        let mut takes_value = Some(false);
        let (mut options_ended, mut is_global) = (false, true);
        for word in &command.arguments {
            let (known, head) = (word.known(), word.head());
            let is_value = takes_value.replace(false);
            if is_value == Some(true) && word.is_single() {
                continue;
            }
            if !options_ended && is_option(head) && !word.splits() {
                options_ended = known == Some("--");
                if !options_ended && !head.contains('=') {
                    let option = known.filter(|_| is_global);
                    takes_value = option.and_then(|o| global_takes_value(&command.program, o));
                }
                continue;
            }
            let may_be_option = known.is_none() && (matches!(head, "" | "-") || word.splits());
            if may_be_option {
                takes_value = None;
            }
            // `+nightly` picks a toolchain.
            let is_doubtful = is_value != Some(false)
                || may_be_option
                || !word.is_single()
                || head.starts_with('+');
            is_global &= head.starts_with('+');
            operands.push(Operand {
                word,
                known,
                is_doubtful,
            });
        }
        Self {
            all: &command.arguments,
            operands,
            has_holes: command.arguments.iter().any(|word| word.known().is_none()),
        }
    }
}

/// Whether an option before the subcommand takes the next word, where that is known.
fn global_takes_value(program: &str, option: &str) -> Option<bool> {
    match (program, option) {
        ("git", "-C" | "-c" | "--git-dir" | "--work-tree" | "--namespace" | "--config-env")
        | ("cargo", "-C" | "-Z" | "--color" | "--config") => Some(true),
        ("git", "-p" | "-P" | "--paginate" | "--no-pager" | "--bare" | "--no-optional-locks")
        | (
            "cargo",
            "-q" | "-v" | "--quiet" | "--verbose" | "--locked" | "--offline" | "--frozen",
        ) => Some(false),
        _ => None,
    }
}

impl CommandRule {
    pub fn matches(&self, arguments: &Arguments) -> Option<Match> {
        let holds = |strength| {
            self.leads(arguments, strength)
                && (self.anywhere.iter()).all(|wanted| is_among(wanted, arguments.all, strength))
        };
        if holds(Match::Sure) {
            Some(Match::Sure)
        } else {
            (arguments.has_holes && holds(Match::Possible)).then_some(Match::Possible)
        }
    }

    /// Follows every reading of the doubtful operands at once: bit N is set in `readings` when
    /// one of them has matched N leading words so far.
    fn leads(&self, arguments: &Arguments, strength: Match) -> bool {
        let done = 1u64 << self.leading.len();
        let mut readings = 1u64;
        for operand in &arguments.operands {
            if readings == 0 || readings & done != 0 {
                break;
            }
            let mut next = if operand.is_doubtful { readings } else { 0 };
            for (place, wanted) in self.leading.iter().enumerate() {
                let (reached, fits) = match operand.known {
                    Some(text) => (readings, text == wanted),
                    None => (
                        if operand.word.is_single() {
                            readings
                        } else {
                            next
                        },
                        strength == Match::Possible && operand.word.could_be(wanted),
                    ),
                };
                if fits && reached & (1 << place) != 0 {
                    next |= 2 << place;
                }
            }
            readings = next;
        }
        readings & done != 0
    }
}

fn is_among(wanted: &str, words: &[Word], strength: Match) -> bool {
    let is_given = |word: &Word| match (word.known(), word.head().split_once('=')) {
        _ if strength == Match::Possible && word.could_be(wanted) => true,
        (_, Some((name, _))) if name == wanted && is_option(name) => true,
        (Some(_), Some((name, value))) if value == wanted && is_option(name) => true,
        (Some(text), _) => {
            let attached = cluster(text).and_then(|letters| letters.get(1..));
            text == wanted || attached == Some(wanted)
        }
        (None, _) => false,
    };
    let has_letter = |letter: char| {
        words.iter().any(|word| {
            let letters = cluster(word.head());
            let is_open = word.known().is_none() && (letters.is_some() || word.head() == "-");
            letters.is_some_and(|letters| letters.contains(letter))
                || strength == Match::Possible && is_open
        })
    };
    // `-rf` is also `-fr` and `-r -f`. Anything longer is a name, as in `find -delete`.
    let letters = cluster(wanted).filter(|letters| letters.len() <= 3);
    words.iter().any(is_given) || letters.is_some_and(|letters| letters.chars().all(has_letter))
}

/// The letters of a group of short options.
fn cluster(word: &str) -> Option<&str> {
    (word.strip_prefix('-')).filter(|letters| !letters.is_empty() && !letters.starts_with('-'))
}
