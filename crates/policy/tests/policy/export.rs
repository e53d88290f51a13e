//! The `[export]` table, and the verdicts that `[risk]` gives to files.

use sandweir_model::{Risk, Size, Span, Verdict};

use crate::fixture::*;

#[test]
fn with_no_file_or_no_table_the_defaults_apply() {
    for rules in [flags().export(None), policy("").export(None)] {
        assert_eq!((&rules.destinations, &rules.clamd), (&None, &None));
        assert_eq!(rules.max_file, Size::mib(256));
        assert_eq!(rules.review_over_files, 500);
        assert_eq!(rules.retain, Span::seconds(30 * 86_400));
        assert_eq!(rules.max_quarantine, Size(10 << 30));
        assert_eq!(rules.verdict(Risk::Destructive), Verdict::Review);
    }
}

#[test]
fn a_profile_replaces_only_the_keys_that_it_sets() {
    let loaded = policy(
        "export = { max_file = '1MiB', deny_types = ['Image/*'], deny_paths = ['a/**'] }
         risk = { destructive = 'block', trusted_file = 'pass' }
         profiles.a.export = { deny_paths = [], destinations = [] }
         profiles.a.risk.destructive = 'review'",
    );
    let (top, profile) = (loaded.export(Some("unknown")), loaded.export(Some("a")));
    assert_eq!(top.deny_paths, ["a/**"]);
    assert_eq!(top.verdict(Risk::Destructive), Verdict::Block);
    assert!(profile.deny_paths.is_empty());
    assert_eq!(profile.destinations, Some(Vec::new()));
    assert_eq!(profile.max_file, Size::mib(1));
    assert_eq!(profile.deny_types, ["image/*"]);
    assert_eq!(profile.verdict(Risk::Destructive), Verdict::Review);
    assert_eq!(profile.verdict(Risk::TrustedFile), Verdict::Pass);
}

#[test]
fn relative_paths_start_at_the_policy() {
    let folder = Folder::new();
    let text = "version = 1\nexport = { destinations = ['out'], clamd = 'clamd.ctl' }";
    let rules = folder.load(text).unwrap().export(None);
    assert_eq!(rules.destinations, Some(vec![folder.path.join("out")]));
    assert_eq!(rules.clamd, Some(folder.path.join("clamd.ctl")));
}

#[test]
fn a_rule_that_can_never_match_is_refused() {
    for (key, expected) in [
        ("deny_types = ['exe']", "image/*"),
        ("deny_types = ['image/p*']", "image/*"),
        ("deny_paths = ['a[']", "bad glob"),
        ("deny_paths = ['./deploy/**']", "never match"),
        ("trusted_paths = ['hooks/']", "never match"),
        ("trusted_paths = ['~/bin/*']", "never match"),
        ("review_over_files = -1", "whole number"),
    ] {
        let loaded = Folder::new().load(format!("version = 1\n[export]\n{key}"));
        let message = loaded.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
