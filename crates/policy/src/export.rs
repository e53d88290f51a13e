//! The `[export]` table: what may leave a sandbox, where to, and how long the rest is kept.

use std::{collections::BTreeMap, path::PathBuf};

use sandweir_model::{Effect, Risk, Size, Span, Verdict};

use crate::rules::default_effect;

/// Globs are as written. One that does not start with `/` is to match at any depth of a host path.
#[derive(Debug, Clone)]
pub struct ExportRules {
    /// Absolute, with links resolved. With none, the operator may export anywhere.
    pub destinations: Option<Vec<PathBuf>>,
    pub max_file: Size,
    pub review_over_files: u64,
    /// Media types in lower case, each exact or like `image/*`.
    pub deny_types: Vec<String>,
    pub deny_paths: Vec<String>,
    /// Added to the built-in list of files that the host runs or obeys.
    pub trusted_paths: Vec<String>,
    pub clamd: Option<PathBuf>,
    /// How long frozen content and undo data are kept.
    pub retain: Span,
    /// Their total size.
    pub max_quarantine: Size,
    pub(crate) risk: BTreeMap<Risk, Effect>,
}

impl Default for ExportRules {
    fn default() -> Self {
        Self {
            destinations: None,
            max_file: Size::mib(256),
            review_over_files: 500,
            deny_types: Vec::new(),
            deny_paths: Vec::new(),
            trusted_paths: Vec::new(),
            clamd: None,
            retain: Span::seconds(30 * 24 * 3600),
            max_quarantine: Size::mib(10 * 1024),
            risk: BTreeMap::new(),
        }
    }
}

impl ExportRules {
    /// What `[risk]` makes of a change of this class.
    pub fn verdict(&self, risk: Risk) -> Verdict {
        match (self.risk.get(&risk).copied()).unwrap_or(default_effect(risk)) {
            Effect::Allow => Verdict::Pass,
            Effect::Ask => Verdict::Review,
            Effect::Deny => Verdict::Block,
        }
    }
}

/// Whether `text` is `type/subtype` or `type/*`.
pub(crate) fn is_media_type(text: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    (text.split_once('/')).is_some_and(|(kind, sub)| is_name(kind) && (sub == "*" || is_name(sub)))
}
