//! The parser's deadline. It has a process to itself, because the overdue thread keeps running.

#![cfg(test)]

#[path = "policy/fixture.rs"]
#[expect(dead_code, reason = "the other tests use the rest")]
mod fixture;

use sandweir_model::Effect;

use fixture::{on_action, policy, shell};

#[test]
fn text_that_takes_too_long_to_parse_is_asked_about() {
    let policy = policy("commands = [{ match = ['rm'], decision = 'deny' }]");
    // The quoted closers hide the nesting from the estimate.
    let text = format!("echo {}0{}", "${a[']}'".repeat(12), "]}".repeat(12));
    let decision = on_action(&policy, &shell(&text));
    assert_eq!(decision.effect, Effect::Ask);
    assert!(decision.rulings[0].detail.contains("too intricate"));
    let next = on_action(&policy, &shell("echo $(a) $(b) $(c) $(d) $(rm x)"));
    assert_eq!(next.effect, Effect::Deny);
}
