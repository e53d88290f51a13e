//! The JSON Schema and the documentation describe the format that the parser reads.

use std::collections::BTreeSet;

use sandweir_policy::{parse_proposal, schema};
use serde_json::Value;

use crate::fixture::*;

/// The names that the parser lists when it refuses `value`, put at the `@` of `place`.
fn names_expected(place: &str, value: &str) -> BTreeSet<String> {
    let text = place.replace('@', value);
    let text = text.strip_prefix('{').and_then(|t| t.strip_suffix('}'));
    let message = Folder::new().load(text.unwrap()).unwrap_err().to_string();
    let (_, names) =
        (message.split_once("expected one of: ")).unwrap_or_else(|| panic!("{message}"));
    names.split(", ").map(Into::into).collect()
}

/// Returns how many tables and enumerations it compared.
fn compare(schema: &Value, place: &str) -> usize {
    let under = |key: &str| place.replace('@', &format!("{{{key} = @}}"));
    if let Some(keys) = schema["properties"].as_object() {
        let described: BTreeSet<String> = keys.keys().cloned().collect();
        assert_eq!(described, names_expected(place, "{qqq = 1}"), "{place}");
        1 + (keys.iter().map(|(key, inner)| compare(inner, &under(key)))).sum::<usize>()
    } else if let Some(values) = schema["enum"].as_array() {
        let described: BTreeSet<String> =
            values.iter().map(|v| v.as_str().unwrap().into()).collect();
        assert_eq!(described, names_expected(place, "'qqq'"), "{place}");
        1
    } else if let Some(choices) = schema["anyOf"].as_array() {
        choices.iter().map(|choice| compare(choice, place)).sum()
    } else if schema["items"].is_object() {
        compare(&schema["items"], &place.replace('@', "[@]"))
    } else if schema["additionalProperties"].is_object() {
        compare(&schema["additionalProperties"], &under("any"))
    } else {
        0
    }
}

#[test]
fn the_schema_has_exactly_the_keys_and_values_that_the_parser_takes() {
    let schema: Value = serde_json::from_str(&schema()).unwrap();
    assert!(compare(&schema, "@") > 40);
}

#[test]
fn the_examples_in_the_documentation_load() {
    let page = include_str!("../../../../docs/policy.md");
    let example = |fence| {
        page.split(fence)
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
    };
    let loaded = Folder::new().load(example("```toml")).unwrap();
    assert_eq!(loaded.reference().name, "ci");
    let (_, files) = parse_proposal("example", example("```json").as_bytes()).unwrap();
    assert_eq!(files.len(), 1);
}
