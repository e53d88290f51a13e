//! What holds for every policy and every request.

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use sandweir_model::{Cpus, Effect, Layer, Pids, SandboxRequest, Scratch, Size, Span, User};
use sandweir_policy::Origin;

use crate::fixture::*;

const PROGRAMS: &[&str] = &["git", "rm", "env", "sudo", "sh"];
const WORDS: &[&str] = &["push", "git", "x", "-C", "-rf", "-c", "--force"];

fn rule(decisions: &'static [&str]) -> impl Strategy<Value = String> {
    (
        select(PROGRAMS),
        vec(select(WORDS), 0..3),
        select(decisions),
    )
        .prop_map(|(program, words, decision)| {
            let words = [vec![program], words].concat();
            format!("[[commands]]\nmatch = {words:?}\n{decision}\n")
        })
}

fn rules() -> impl Strategy<Value = Vec<String>> {
    vec(
        rule(&[
            "",
            "decision = 'ask'",
            "decision = 'deny'",
            "risk = 'production'",
        ]),
        0..6,
    )
}

fn script() -> impl Strategy<Value = String> {
    let word = prop_oneof![4 => select(WORDS), 1 => select(&["$a", "\"$a\"", "$(rm x)", "'"][..])];
    let command = (select(PROGRAMS), vec(word, 0..4))
        .prop_map(|(program, words)| format!("{program} {}", words.join(" ")));
    vec(command, 1..3).prop_map(|commands| commands.join(" | "))
}

fn effect(rules: &[String], script: &str) -> Effect {
    on_action(&policy(&rules.concat()), &shell(script)).effect
}

prop_compose! {
    /// Mostly within `CEILINGS`, so that many requests are allowed.
    fn request()(
        workspace in option::of(select(&["/srv/a", "/srv/a/b", "/srv/a/c", "/srv/ab"][..])),
        toolchain in option::weighted(0.3, select(&["rust", "go", "/opt/t/bin"][..])),
        variable in option::weighted(0.3, (select(&["CI", "A"][..]), select(&["1", "2"][..]))),
        layer in option::weighted(0.2, select(&[Layer::Cgroup, Layer::Landlock][..])),
        scratch in option::weighted(0.2, select(&[Scratch::Memory, Scratch::Disk][..])),
        is_root in prop::bool::weighted(0.1),
        amounts in prop::array::uniform6(option::weighted(0.4, 1u32..=120)),
    ) -> SandboxRequest {
        let mut request = SandboxRequest {
            workspace: workspace.map(Into::into),
            toolchains: Vec::from_iter(toolchain.map(|name| name.parse().unwrap())),
            env: variable.map(|(name, value)| (name.into(), value.into())).into_iter().collect(),
            allow_missing: Vec::from_iter(layer),
            scratch,
            user: if is_root { User::Root } else { User::Ordinary },
            ..SandboxRequest::default()
        };
        let [timeout, memory, disk, output, cpus, pids] = amounts;
        let (limits, size) = (&mut request.limits, |count: u32| Size::mib(count.into()));
        limits.timeout = timeout.map(|count| Span::seconds(count.into()));
        (limits.memory, limits.disk) = (memory.map(size), disk.map(size));
        (limits.output, limits.cpus) = (output.map(size), cpus.map(Cpus::whole));
        limits.pids = pids.map(Pids);
        request
    }
}

const CEILINGS: &str = "
    limits = { timeout = '100s', memory = '100m', disk = '100m', output = '100m', cpus = 100, pids = 100 }
    sandbox = { env.CI = '1', scratch = ['memory'], allow_missing = ['cgroup'] }
    files = { roots = ['/srv/a'], toolchains = ['rust'], hide = ['*.pem'] }";

const SAME_AS_FLAGS: &str = r#"{"workspace": "/srv/a", "toolchains": ["rust"], "hide": ["*.pem"],
    "env": {"CI": "1"}, "allow_missing": ["cgroup"], "limits": {"timeout": "100s",
    "memory": "100m", "disk": "100m", "output": "100m", "cpus": 100, "pids": 100}}"#;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn adding_a_deny_rule_never_allows_more(
        rules in rules(),
        denial in rule(&["decision = 'deny'"]),
        script in script(),
    ) {
        let more = [rules.clone(), vec![denial]].concat();
        prop_assert!(effect(&more, &script) >= effect(&rules, &script));
    }

    #[test]
    fn rule_order_never_matters(
        (rules, shuffled) in rules().prop_flat_map(|r| (Just(r.clone()), Just(r).prop_shuffle())),
        script in script(),
    ) {
        prop_assert_eq!(effect(&rules, &script), effect(&shuffled, &script));
    }

    #[test]
    fn nothing_in_a_request_widens_the_terms(request in request(), timeout in option::of(1u64..120)) {
        let mut action = exec(&["true"]);
        action.timeout = timeout.map(Span::seconds);
        for (policy, operator) in [(policy(CEILINGS), "{}"), (flags(), SAME_AS_FLAGS)] {
            let origin = Origin::Agent { operator: &sandbox(operator) };
            let decision = decide(&policy, &request, &action, origin);
            if decision.effect != Effect::Allow {
                continue;
            }
            let (terms, limits) = (&decision.terms, decision.terms.limits);
            prop_assert!(limits.timeout <= Span::seconds(100));
            prop_assert!(limits.memory.max(limits.disk) <= Size::mib(100));
            prop_assert!(limits.output.is_some_and(|size| size <= Size::mib(100)));
            prop_assert!(limits.cpus <= Cpus::whole(100) && limits.pids <= Pids(100));
            prop_assert_eq!(&terms.toolchains, &["rust".parse().unwrap()]);
            prop_assert_eq!(&terms.env["CI"], &"1".into());
            prop_assert!(terms.hide == ["*.pem"] && terms.hide_defaults);
            prop_assert!(!terms.allow_missing.contains(&Layer::Landlock));
            prop_assert!(terms.scratch != Some(Scratch::Disk) && request.user != User::Root);
            prop_assert!(request.workspace.iter().all(|path| path.starts_with("/srv/a")));
        }
    }
}
