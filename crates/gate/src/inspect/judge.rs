//! The rules for one file, wherever it lies: in the workspace, in a commit or in git's index.

use std::{
    io::{self, Read, Seek},
    path::Path,
};

use sandweir_model::{Finding, FindingKind, Risk, Scan, Size, Verdict, is_deceptive, shown};
use sandweir_policy::ExportRules;
use sandweir_scan::Scanner;

use super::{
    Subject,
    globs::Globs,
    host::Host,
    tree::Tree,
    trusted::{BareRepositories, Trusted},
};

/// The kernel's limit, less room for the temporary name that a release stages a path under.
const LONGEST_PATH_BYTES: usize = 4095 - 128;

pub(super) fn finding(kind: FindingKind, verdict: Verdict, detail: impl Into<String>) -> Finding {
    let detail = detail.into();
    Finding {
        kind,
        verdict,
        detail,
    }
}

#[derive(Default)]
pub(super) struct Judged {
    pub media_type: Option<String>,
    pub findings: Vec<Finding>,
}

pub(super) struct Judge<'a> {
    pub trusted: Trusted<'a>,
    top: &'a Path,
    rules: &'a ExportRules,
    denied: Globs<'a>,
    scanner: Scanner,
}

fn is_type(pattern: &str, media_type: &str) -> bool {
    match (pattern.strip_suffix("/*"), media_type.split_once('/')) {
        (Some(wanted), Some((family, _))) => wanted == "*" || wanted.eq_ignore_ascii_case(family),
        _ => pattern.eq_ignore_ascii_case(media_type),
    }
}

impl<'a> Judge<'a> {
    pub(super) fn new(subject: &Subject<'a>, host: &'a Host) -> io::Result<Self> {
        let rules = subject.rules;
        Ok(Self {
            trusted: Trusted::new(host, &rules.trusted_paths)?,
            top: host.path(),
            rules,
            denied: Globs::new(&rules.deny_paths)?,
            scanner: Scanner::new(rules.clamd.as_deref()),
        })
    }

    pub(super) fn top(&self) -> &Path {
        self.top
    }

    pub(super) fn scans(&self) -> Vec<Scan> {
        let mut scans = vec![Scan::Paths];
        scans.extend(self.scanner.scans());
        scans
    }

    pub(super) fn obeyed(&self, detail: impl Into<String>) -> Finding {
        let verdict = self.rules.verdict(Risk::TrustedFile);
        finding(FindingKind::TrustedFile, verdict, detail)
    }

    pub(super) fn destructive(&self, kind: FindingKind, detail: impl Into<String>) -> Finding {
        finding(kind, self.rules.verdict(Risk::Destructive), detail)
    }

    /// What a path alone earns, leaving trust aside. What `diverts` takes a folder's place.
    pub(super) fn name(&self, path: &Path, diverts: bool) -> impl Iterator<Item = Finding> + use<> {
        let forbidden = self.denied.find(self.top, path, diverts).map(|pattern| {
            let detail = format!("export.deny_paths has \"{}\"", shown(pattern));
            finding(FindingKind::ForbiddenPath, Verdict::Block, detail)
        });
        let deceptive = path.to_string_lossy().contains(is_deceptive).then(|| {
            let detail = "its path has control, invisible or direction-changing characters";
            finding(FindingKind::DeceptiveName, Verdict::Review, detail)
        });
        let too_long = (path.as_os_str().len() >= LONGEST_PATH_BYTES).then(|| {
            let detail = format!("a path of {LONGEST_PATH_BYTES} bytes or more cannot be staged");
            finding(FindingKind::ForbiddenPath, Verdict::Block, detail)
        });
        forbidden.into_iter().chain(too_long).chain(deceptive)
    }

    /// Everything that a change earns by where it is in `tree`.
    pub(super) fn place(
        &self,
        (tree, bare): (&dyn Tree, &mut BareRepositories),
        path: &Path,
        diverts: bool,
    ) -> io::Result<Vec<Finding>> {
        self.trusted.survey(path)?;
        let why = match self.trusted.reason(path, diverts) {
            None if bare.hold(tree, path)? => {
                Some("it lies in a folder that git takes for a repository, and obeys".into())
            }
            why => why,
        };
        let trusted = why.map(|why| self.obeyed(why));
        Ok(self.name(path, diverts).chain(trusted).collect())
    }

    pub(super) fn size(&self, size: u64) -> Option<Finding> {
        let most = self.rules.max_file;
        (size > most.0).then(|| {
            let size = Size(size).rounded();
            let detail = format!("at {size}, it is larger than export.max_file, {most}");
            finding(FindingKind::TooLarge, Verdict::Block, detail)
        })
    }

    /// For what git writes about files, whose name is no claim about its type, and which is bound
    /// to be plain text or plain bytes whatever the policy thinks of those.
    pub(super) fn record(
        &mut self,
        size: u64,
        content: &mut (impl Read + Seek),
    ) -> io::Result<Judged> {
        let mut judged = self.content("record".as_ref(), size, content)?;
        if let Some("text/plain" | "application/octet-stream") = judged.media_type.as_deref() {
            (judged.findings).retain(|it| it.kind != FindingKind::ForbiddenType);
        }
        Ok(judged)
    }

    /// A file that is too large is not read: nothing in it could change its verdict.
    pub(super) fn content(
        &mut self,
        path: &Path,
        size: u64,
        content: &mut (impl Read + Seek),
    ) -> io::Result<Judged> {
        if let Some(too_large) = self.size(size) {
            return Ok(Judged {
                media_type: None,
                findings: vec![too_large],
            });
        }
        let scanned = self.scanner.scan(path, size, content)?;
        let (media_type, mut findings) = (scanned.media_type, scanned.findings);
        for secret in (findings.iter_mut()).filter(|it| it.kind == FindingKind::Secret) {
            secret.verdict = self.rules.verdict(Risk::TrustedFile);
        }
        let mut denied = self.rules.deny_types.iter();
        if let Some(pattern) = denied.find(|pattern| is_type(pattern, &media_type)) {
            let pattern = shown(pattern);
            let detail = format!("it is {media_type}, and export.deny_types has \"{pattern}\"");
            findings.push(finding(FindingKind::ForbiddenType, Verdict::Block, detail));
        }
        let media_type = Some(media_type);
        Ok(Judged {
            media_type,
            findings,
        })
    }
}
