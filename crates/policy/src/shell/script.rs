//! Parses shell text and visits every command in it.

use brush_parser::{
    ParserImpl, ParserOptions, Token,
    ast::{
        self, CommandPrefixOrSuffixItem as Item, CompoundCommand, ExtendedTestExpr,
        IoFileRedirectKind, IoFileRedirectTarget, IoRedirect,
    },
};

use super::{Reader, Stdin, Word, word::joined_lines};
use crate::error::shortened;

/// Bash as it starts. With extended globs, `!(command)` would read as a pattern.
pub(super) const OPTIONS: ParserOptions = ParserOptions {
    enable_extended_globbing: false,
    posix_mode: false,
    sh_mode: false,
    tilde_expansion_at_word_start: false,
    tilde_expansion_after_colon: false,
    parser_impl: ParserImpl::Peg,
};

impl Reader {
    pub(super) fn script(&mut self, script: &Word, stdin: Stdin) {
        if script.known().is_none() {
            self.doubt("part of a shell's script is known only at run time");
        }
        // The tokenizer never returns if the text ends on the line of an empty here-document tag.
        let text = script.sketch() + "\n\n\n";
        self.nested(|reader| {
            for list in reader
                .parse(&text)
                .iter()
                .flat_map(|p| &p.complete_commands)
            {
                reader.list(list, stdin);
            }
        });
    }

    fn parse(&mut self, text: &str) -> Option<ast::Program> {
        if !self.admits_text(text) {
            return None;
        }
        let error = match brush_parser::uncached_tokenize_str(text, &OPTIONS.tokenizer_options()) {
            Ok(tokens) if !self.admits_tokens(&tokens) => return None,
            Ok(tokens) => match brush_parser::parse_tokens(&subshells_apart(tokens), &OPTIONS) {
                Ok(program) => return Some(program),
                Err(error) => error.to_string(),
            },
            Err(error) => error.to_string(),
        };
        let error = shortened(&error, 120);
        self.doubt(format!("the shell text does not parse ({error})"));
        None
    }

    fn list(&mut self, list: &ast::CompoundList, stdin: Stdin) {
        for (_, pipeline) in list.0.iter().flat_map(|item| item.0.iter()) {
            for (place, command) in pipeline.seq.iter().enumerate() {
                self.any_command(command, stdin.filter(|_| place == 0));
            }
        }
    }

    fn any_command(&mut self, command: &ast::Command, stdin: Stdin) {
        let (compound, redirects, stdin) = match command {
            ast::Command::Simple(simple) => return self.simple(simple, stdin),
            ast::Command::Compound(compound, redirects) => (Some(compound), redirects, stdin),
            ast::Command::Function(function) => (Some(&function.body.0), &function.body.1, None),
            ast::Command::ExtendedTest(test, redirects) => {
                self.test(&test.expr);
                (None, redirects, None)
            }
        };
        let mut input = None;
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            input = self.redirect(redirect).or(input);
        }
        if let Some(compound) = compound {
            self.nested(|reader| reader.compound(compound, input.as_ref().or(stdin)));
        }
    }

    fn simple(&mut self, command: &ast::SimpleCommand, stdin: Stdin) {
        let (mut words, mut input) = (Vec::new(), None);
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.item(item, &mut input);
        }
        words.extend(command.word_or_name.iter().map(|w| self.word(&w.value)));
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            // In `{name}>file` the name is part of the redirection, which the parser does not know.
            let names_descriptor = |word: &mut Word| {
                let name = word
                    .known()
                    .and_then(|text| text.strip_prefix('{')?.strip_suffix('}'));
                name.is_some_and(|name| {
                    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
                })
            };
            if matches!(item, Item::IoRedirect(_)) && words.pop_if(names_descriptor).is_some() {
                self.stdin_may_differ = true;
            }
            words.extend(self.item(item, &mut input));
        }
        self.command(&words, input.as_ref().or(stdin));
    }

    fn item(&mut self, item: &Item, input: &mut Option<Word>) -> Option<Word> {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => Some(self.word(&word.value)),
            Item::ProcessSubstitution(_, subshell) => {
                self.nested(|reader| reader.subshell(subshell, None));
                Some(Word::literal("/dev/fd/\0"))
            }
            Item::IoRedirect(redirect) => {
                *input = self.redirect(redirect).or(input.take());
                None
            }
        }
    }

    /// The new standard input, if this redirection sets it.
    fn redirect(&mut self, redirect: &IoRedirect) -> Option<Word> {
        let (descriptor, content) = match redirect {
            IoRedirect::HereDocument(descriptor, here) if here.requires_expansion => {
                // Bash joins continued lines before it looks for the closing tag; the parser does not.
                let (body, tag) = (&here.doc.value, &here.here_end.value);
                let is_tag = |line: &str| line.trim_start_matches('\t') == tag;
                if body.ends_with("\\\n") || joined_lines(body).lines().any(is_tag) {
                    self.doubt("a continued line leaves the end of a here-document unclear");
                }
                (*descriptor, self.expanded(&here.doc.value))
            }
            IoRedirect::HereDocument(descriptor, here) => {
                (*descriptor, Word::literal(&here.doc.value))
            }
            IoRedirect::HereString(descriptor, word) => (*descriptor, self.word(&word.value)),
            IoRedirect::OutputAndError(word, _) => (Some(1), self.word(&word.value)),
            IoRedirect::File(descriptor, kind, target) => {
                match target {
                    IoFileRedirectTarget::Filename(word)
                    | IoFileRedirectTarget::Duplicate(word) => {
                        self.word(&word.value);
                    }
                    IoFileRedirectTarget::ProcessSubstitution(_, subshell) => {
                        self.nested(|reader| reader.subshell(subshell, None));
                    }
                    IoFileRedirectTarget::Fd(_) => {}
                }
                use IoFileRedirectKind::{DuplicateInput, Read, ReadAndWrite};
                let writes = !matches!(kind, Read | ReadAndWrite | DuplicateInput);
                (descriptor.or(Some(writes.into())), Word::unknown())
            }
        };
        (descriptor.unwrap_or(0) == 0).then_some(content)
    }

    fn compound(&mut self, compound: &CompoundCommand, stdin: Stdin) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list, stdin),
            CompoundCommand::Subshell(subshell) => self.subshell(subshell, stdin),
            CompoundCommand::Arithmetic(arithmetic) => {
                self.expanded(&arithmetic.expr.value);
                // To a POSIX shell this is two subshells. Real arithmetic makes a poor script,
                // so only the commands that it plainly names count.
                let doubt = self.findings.doubt.take();
                self.script(&Word::literal(&arithmetic.expr.value), stdin);
                self.findings.doubt = doubt;
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                let parts = [&clause.initializer, &clause.condition, &clause.updater];
                for expression in parts.into_iter().flatten() {
                    self.expanded(&expression.value);
                }
                self.list(&clause.body.list, stdin);
            }
            CompoundCommand::ForClause(clause) => {
                self.words(clause.values.iter().flatten());
                self.list(&clause.body.list, stdin);
            }
            CompoundCommand::CaseClause(clause) => {
                self.words([&clause.value]);
                for case in &clause.cases {
                    self.words(&case.patterns);
                    case.cmd.iter().for_each(|list| self.list(list, stdin));
                }
            }
            CompoundCommand::IfClause(clause) => {
                self.list(&clause.condition, stdin);
                self.list(&clause.then, stdin);
                for branch in clause.elses.iter().flatten() {
                    (branch.condition.iter()).for_each(|list| self.list(list, stdin));
                    self.list(&branch.body, stdin);
                }
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0, stdin);
                self.list(&clause.1.list, stdin);
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.words(&coprocess.name);
                self.any_command(&coprocess.body, None);
            }
        }
    }

    fn subshell(&mut self, subshell: &ast::SubshellCommand, stdin: Stdin) {
        // The tokenizer sees no here-documents after `((`, whatever it turns out to open.
        if opens_twice(subshell) {
            self.doubt("`((` opens two subshells; put a space between the parentheses");
        }
        self.list(&subshell.list, stdin);
    }

    fn test(&mut self, expression: &ExtendedTestExpr) {
        let mut pending = vec![expression];
        while let Some(expression) = pending.pop() {
            match expression {
                ExtendedTestExpr::And(a, b) | ExtendedTestExpr::Or(a, b) => {
                    pending.extend([&**b, &**a]);
                }
                ExtendedTestExpr::Not(a) | ExtendedTestExpr::Parenthesized(a) => pending.push(a),
                ExtendedTestExpr::UnaryTest(_, word) => self.words([word]),
                ExtendedTestExpr::BinaryTest(_, a, b) => self.words([a, b]),
            }
        }
    }

    fn words<'a>(&mut self, words: impl IntoIterator<Item = &'a ast::Word>) {
        for word in words {
            self.word(&word.value);
        }
    }
}

/// The parser takes `( (` for `((`, which is arithmetic. A line break between them settles it.
fn subshells_apart(tokens: Vec<Token>) -> Vec<Token> {
    let mut apart: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        if let (Some(Token::Operator(a, first)), Token::Operator(b, second)) =
            (apart.last(), &token)
            && (a.as_str(), b.as_str()) == ("(", "(")
            && first.end.index != second.start.index
        {
            apart.push(Token::Operator("\n".into(), second.clone()));
        }
        apart.push(token);
    }
    apart
}

fn opens_twice(outer: &ast::SubshellCommand) -> bool {
    let first = outer
        .list
        .0
        .first()
        .and_then(|item| item.0.first.seq.first());
    matches!(first, Some(ast::Command::Compound(CompoundCommand::Subshell(inner), _))
        if inner.loc.start.index == outer.loc.start.index + 1)
}
