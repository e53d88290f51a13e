//! Decisions on the commands that an action runs.

use sandweir_model::{
    Action,
    Effect::{self, Allow, Ask, Deny},
    Language, Operation, Risk,
};

use crate::fixture::*;

pub const NO_PUSH: &str = "[[commands]]\nmatch = ['git', 'push']\ndecision = 'deny'\n";

/// Judges each line of `scripts` as shell text. `⏎` is a line break within one.
fn assert_all(rules: &str, expected: Effect, scripts: &str) {
    let policy = policy(rules);
    let wrong: Vec<String> = (scripts.trim().lines())
        .map(|line| {
            (
                line,
                on_action(&policy, &shell(&line.trim().replace('⏎', "\n"))),
            )
        })
        .filter(|(_, decision)| decision.effect != expected)
        .map(|(line, decision)| format!("{line}\n  {}", decision.rulings[0].detail))
        .collect();
    assert!(wrong.is_empty(), "not {expected}:\n{}", wrong.join("\n"));
}

#[test]
fn a_program_is_judged_by_its_name_whatever_its_path_or_quoting() {
    assert_all(
        NO_PUSH,
        Deny,
        r#"
        /usr/bin/git push origin main
        "g"'i't pu\sh
        $'\x67\151t' push
        gi\⏎t push
        ~/bin/git push
        "$HOME"/bin/git push
        $PREFIX/bin/git push
        A=1 >log git push
        git -C x -c a.b=c --no-pager push
        git -C "$dir" --git-dir=.git push
        git $options push
        /usr/lib/git-core/git-push
        "#,
    );
}

#[test]
fn a_command_is_found_wherever_the_shell_would_run_it() {
    assert_all(
        NO_PUSH,
        Deny,
        r#"
        true; false || git push &
        ls | git push
        (git push)
        ( (git push) )
        ((git push))
        !(git push)
        { git push; }
        time git push
        time -- git push
        ! time A=1 git push
        {fd}>log git {other}>&2 push
        f() { git push; }
        if a; then b; elif git push; then c; fi
        while a; do git push; done
        for x in $(git push); do :; done
        for ((i = $(git push); i < 1; i++)); do :; done
        case x in a) git push;; esac
        coproc git push
        echo "a $(echo `git push`)"
        echo `echo \`git push\``
        echo "$(: # )⏎git push)"
        x=$(git push)
        x=(a $(git push))
        x[$(git push)]=1
        cat <(git push)
        cat < <(git push)
        echo > "$(git push)"
        cat <<< $(git push)
        cat <<E⏎'$(git push)'⏎E
        echo $((1 + $(git push)))
        echo ${x:-$(git push)}
        echo "${x:-'$(git push)'}"
        echo ${x[$(git push)]}
        : ${a/$(eval ": \"\$\\⏎(git push)\"")/b}
        [[ a && -n $(git push) ]]
        "#,
    );
}

#[test]
fn a_command_is_found_behind_shells_and_wrappers() {
    assert_all(
        &format!("risk.privileged = 'allow'\n{NO_PUSH}"),
        Deny,
        r#"
        sh -c 'git push'
        /bin/bash --norc -euo pipefail -c "sh -lc 'git push'"
        bash -c -- "git push $remote"
        sh <<'E'⏎git push⏎E
        bash -s a <<< 'git push'
        eval git "push"
        trap 'git push' EXIT
        alias p='git push'
        env -i -u X A=1 git push
        env - git push
        env -S 'A=1 git push'
        timeout -s KILL --kill-after 1 5 nice -n 5 nohup git push
        timeout --sig KILL 5 git push
        sudo -Eu ann A=1 command exec -a x git push
        su ann -c 'git push'
        flock lock -c 'git push'
        flock -w 1 lock git push
        xargs -n1 git push
        xargs -I {} git -C {} push
        xargs -i git -C {} push
        find . -exec ls {} + -execdir git push \;
        /usr/bin/time -f %e stdbuf -oL setsid git push
        busybox sh -c 'git push'
        watch -n 1 'git push'
        "#,
    );
}

#[test]
fn ordinary_work_and_mere_mentions_are_allowed() {
    assert_all(
        NO_PUSH,
        Allow,
        r#"
        git commit -m push
        git commit -m "$message" && git log --grep push
        git -C push status
        git -C "$dir" status
        git --no-pager log push
        git stash push
        git add *.rs src/{a,b}.rs $files
        echo git push '$(git push)' # git push
        cat > notes <<'E'⏎$(git push) isn't run⏎E
        git commit -m "$(cat <<'E'⏎Don't git push (yet)⏎E⏎)"
        command -v git push
        cargo fmt --all && RUST_LOG=debug cargo test -- --nocapture 2>&1 | tail -n 5
        . .venv/bin/activate; python -m pytest -k 'a and not b'
        bash scripts/test && sh "$root/build.sh" && bash --version
        [ -f x ] && [[ $a == b* ]] && (( $n > 1 )) && echo $((n << 2)) ${#a[@]} $()
        for f in *.py; do timeout "$limit" black "$f"; done
        find . -name '*.c' -exec clang-format -i {} + | xargs wc -l
        trap 'rm -f "$tmp"' EXIT; exec > log 2>&1
        "#,
    );
}

#[test]
fn what_is_known_only_at_run_time_is_asked_about_where_rules_exist() {
    let scripts = r#"
        $program push
        "$(which git)" push
        /usr/bin/gi? push
        /usr/bin/[g]it push
        {git,push}
        git "$verb"
        git pus[h]
        git -C $dir
        echo push | xargs git
        xargs -I % % push
        find /usr/bin -exec {} push \;
        timeout $limit
        eval "$text"
        sh -c "echo $text"
        echo 'git push' | sh
        sh <(echo git push)
        . /dev/stdin
        sh /proc/self/fd/0
        bash
        alias g=git
        echo ${ git push; }
        echo "$(case a in a) git push;; esac)"
        cat <<E⏎E\⏎⏎git push⏎E
        x=($((( 1 << 2 )); git push))
        ((:); sh <<E⏎git push⏎E⏎)
        cat <((sh <<E⏎git push⏎E⏎))
        echo 'unterminated
        if true; then
    "#;
    assert_all(NO_PUSH, Ask, scripts);
    assert_all("", Allow, scripts);
}

#[test]
fn a_rules_options_match_anywhere_and_in_any_grouping() {
    let rules = "commands = [
        { match = ['rm', '-rf'], decision = 'deny' },
        { match = ['git', 'push', '--force'], decision = 'deny' },
        { match = ['kubectl', 'delete', '-n', 'prod'], decision = 'deny' },
        { match = ['cargo', 'publish'], decision = 'deny' },
    ]";
    let denied = "rm -fr x
        rm x -r -v -f
        git push origin main --force
        kubectl --context a delete pod x -nprod
        cargo +nightly -q publish";
    assert_all(rules, Deny, denied);
    let allowed = "rm -r x *.o
        git push --force-with-lease
        kubectl delete pod x -n test
        cargo -q test publish";
    assert_all(rules, Allow, allowed);
    assert_all(rules, Ask, "rm $flags x");
}

#[test]
fn arguments_standard_input_and_code_are_judged_like_shell_text() {
    let policy = policy(&format!(
        "{NO_PUSH}[[commands]]\nmatch = ['node']\ndecision = 'ask'"
    ));
    let effect = |action: Action| on_action(&policy, &action).effect;
    assert_eq!(effect(exec(&["env", "sh", "-c", "git push"])), Deny);
    assert_eq!(effect(exec(&["echo", "$(git push)"])), Allow);
    let fed = |action, text: &str| Action {
        stdin: Some(text.into()),
        ..action
    };
    assert_eq!(effect(fed(exec(&["bash"]), "git push")), Deny);
    assert_eq!(effect(fed(shell("cd x && sh"), "git push")), Deny);
    assert_eq!(effect(fed(exec(&["bash"]), "git status")), Allow);
    assert_eq!(effect(fed(exec(&["cat"]), "git push")), Allow);
    assert_eq!(effect(fed(shell("exec < file; sh"), "git status")), Ask);
    for (language, expected) in [(Language::Javascript, Ask), (Language::Python, Allow)] {
        let operation = Operation::Code {
            language,
            source: "git push".into(),
        };
        assert_eq!(
            effect(Action {
                operation,
                ..exec(&[])
            }),
            expected
        );
    }
}

#[test]
fn the_strictest_rule_decides_and_gives_its_line_risk_and_reason() {
    let policy = policy(
        "risk.production = 'deny'
         commands = [
           { match = ['make'] },
           { match = ['make', 'deploy'], risk = 'production', reason = 'goes live' },
         ]",
    );
    let decision = on_action(&policy, &exec(&["make", "deploy"]));
    let first = &decision.rulings[0];
    assert_eq!(
        (decision.effect, first.line, first.risk),
        (Deny, Some(5), Some(Risk::Production))
    );
    assert_eq!(first.reason.as_deref(), Some("goes live"));
    assert_eq!(on_action(&policy, &exec(&["make"])).effect, Allow);
}

#[test]
fn privileged_commands_take_their_decision_from_the_risk_table() {
    let scripts = "sudo true\nls && env /bin/mount -a\nsu -c id";
    assert_all("", Ask, scripts);
    assert_all("commands = [{ match = ['sudo'] }]", Ask, scripts);
    assert_all("risk.privileged = 'deny'", Deny, scripts);
    assert_all("risk.privileged = 'allow'", Allow, scripts);
    assert_eq!(on_action(&flags(), &shell("sudo true")).effect, Ask);
}
