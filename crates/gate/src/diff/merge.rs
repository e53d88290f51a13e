//! Joins the host's and the sandbox's edits to one text.

use super::edits::{Budget, Edits, is_binary, is_too_large};

/// Three-way merge of text. None if any is binary or too large, or if the edits overlap or touch.
/// An edit that both sides made is taken once.
pub fn merge(base: &[u8], host: &[u8], sandbox: &[u8]) -> Option<Vec<u8>> {
    let is_text = |bytes: &[u8]| !is_too_large(bytes) && !is_binary(bytes);
    if ![base, host, sandbox].into_iter().all(is_text) {
        return None;
    }
    let mut budget = Budget::default();
    let sides = [host, sandbox].map(|side| Edits::between(base, side, &mut budget));
    let mut edits = Vec::new();
    for side in &sides {
        let list = side.list.iter();
        edits.extend(list.map(|edit| (&edit.old, side.new_lines(edit.new.clone()))));
    }
    edits.sort_by_key(|(old, _)| (old.start, old.end));
    edits.dedup();

    let ([base, _], mut merged, mut done) = (&sides, Vec::new(), None);
    for (old, new) in edits {
        if done.is_some_and(|done| old.start <= done) {
            return None;
        }
        merged.extend_from_slice(base.old_lines(done.unwrap_or(0)..old.start));
        merged.extend_from_slice(new);
        done = Some(old.end);
    }
    merged.extend_from_slice(base.old_lines(done.unwrap_or(0)..base.old_length()));
    Some(merged.concat())
}

#[cfg(test)]
mod tests {
    /// Each letter stands for a line.
    fn merge(base: &str, host: &str, sandbox: &str) -> Option<String> {
        let text = |letters: &str| Vec::from_iter(letters.bytes().flat_map(|it| [it, b'\n']));
        let merged = super::merge(&text(base), &text(host), &text(sandbox));
        assert_eq!(
            merged,
            super::merge(&text(base), &text(sandbox), &text(host))
        );
        merged.map(|text| String::from_utf8(text).unwrap().replace('\n', ""))
    }

    #[test]
    fn edits_with_a_line_between_them_are_both_taken() {
        assert_eq!(merge("abc", "Xbc", "abY").unwrap(), "XbY");
        assert_eq!(merge("abcde", "bcde", "abcXYdeZ").unwrap(), "bcXYdeZ");
        assert_eq!(merge("abc", "abc", "").unwrap(), "");
    }

    #[test]
    fn an_edit_that_both_made_is_taken_once() {
        assert_eq!(merge("abc", "aXbc", "aXbcY").unwrap(), "aXbcY");
    }

    #[test]
    fn edits_that_overlap_or_touch_are_refused() {
        assert_eq!(merge("abc", "aXc", "aYc"), None);
        assert_eq!(merge("abc", "Xbc", "aYc"), None);
        assert_eq!(merge("abc", "abcX", "abcY"), None);
        assert_eq!(merge("abcde", "ae", "abXde"), None);
        assert_eq!(merge("", "X", "Y"), None);
    }

    #[test]
    fn no_line_is_joined_to_one_that_lost_its_end() {
        assert_eq!(super::merge(b"a\nb\n", b"a\nb", b"a\nb\nc\n"), None);
    }

    #[test]
    fn binary_content_is_refused() {
        assert_eq!(merge("a\0c", "X\0c", "a\0Y"), None);
    }
}
