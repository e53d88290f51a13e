"""An approval is for exactly what was reviewed, once, for a while."""

import copy
import json
import signal
import subprocess

import pytest
from harness import PATIENCE, until
from proposing import POLICY, RUN, decide, prepare, propose, steps


def ask(caller, *arguments):
    done = caller(*arguments or RUN)
    assert (done.returncode, done.stdout) == (122, ""), done.stderr
    approval = caller.report()["approval_id"]
    assert approval in done.stderr
    return approval


def state(caller, approval):
    return caller.json("approvals", approval)["state"]


def waiting(caller):
    run = caller.start("run", "--wait", *RUN[1:])
    return run, until(lambda: caller.json("approvals"))[0]["id"]


def test_an_approved_command_runs_once_and_every_step_is_evidence(caller):
    prepare(caller)
    approval = ask(caller)
    digest = caller.json("approvals", approval)["digest"]
    decide(caller, "approve", approval[:10], "--reason", "planned")
    assert caller(*RUN).stdout == "deployed\n"
    assert (caller.report()["approval_id"], state(caller, approval)) == (approval, "used")
    events = steps(caller)
    names = [event["type"].removeprefix("approval.") for event in events]
    assert names == ["requested", "approved", "used"]
    assert {(it["data"]["approval_id"], it["data"]["digest"]) for it in events} == {
        (approval, digest)
    }
    assert events[1]["data"]["reviewer"]["subject"] == f"uid:{caller.uid}"
    assert events[1]["data"]["reason"] == "planned"
    assert ask(caller) != approval
    assert caller("approve", approval).returncode == 125


PROPOSAL = {
    "intent": "ship it",
    "sandbox": {"workspace": ".", "inputs": ["../data"], "env": {"A": "1"}},
    "files": [{"path": "extra", "content": "1"}],
    "action": {"op": "exec", "argv": ["sh", "deploy.sh", "a b"], "stdin": "1", "env": {"B": "1"}},
}
OTHER_PROPOSALS = [
    ("action", {"argv": ["sh", "deploy.sh", "a", "b"]}),
    ("action", {"argv": ["sh", "deploy.sh", "a b", ""]}),
    ("action", {"stdin": "2"}),
    ("action", {"env": {"B": "2"}}),
    ("action", {"env": {"B": "1", "C": ""}}),
    ("action", {"cwd": "inner"}),
    ("action", {"timeout": "1m"}),
    ("sandbox", {"env": {"A": "2"}}),
    ("sandbox", {"workspace": "inner"}),
    ("sandbox", {"inputs": []}),
    ("sandbox", {"inputs": ["../data:/elsewhere"]}),
    ("sandbox", {"hide": ["file"]}),
    ("sandbox", {"keep": ["*"]}),
    ("sandbox", {"resumable": True}),
    ("sandbox", {"user": "root"}),
    ("sandbox", {"scratch": "disk"}),
    ("sandbox", {"profile": "other"}),
    ("sandbox", {"limits": {"memory": "200MiB"}}),
    ("sandbox", {"limits": {"disk": "20MiB"}}),
    ("sandbox", {"limits": {"cpus": 1}}),
    ("sandbox", {"limits": {"pids": 99}}),
    ("sandbox", {"limits": {"output": "1MiB"}}),
    ("files", {"content": "2"}),
    ("files", {"path": "other"}),
]


def test_an_approval_does_not_apply_to_a_proposal_that_differs_in_anything(user):
    prepare(user)
    user.write("inner/file")
    approval = propose(user, PROPOSAL)["approval_id"]
    decide(user, "approve", approval)
    for part, change in OTHER_PROPOSALS:
        other = copy.deepcopy(PROPOSAL)
        (other[part][0] if part == "files" else other[part]).update(change)
        result = propose(user, other)
        assert result["outcome"] == "approval_needed", (change, result["reason"])
        assert result["approval_id"] != approval
    as_shell = PROPOSAL | {"action": {"op": "shell", "command": "sh deploy.sh 'a b'"}}
    assert propose(user, as_shell)["outcome"] == "approval_needed"
    assert propose(user, PROPOSAL | {"correlation_id": "retry"})["stdout"] == "deployed\n"


OTHER_FILES = [
    ("sed -i s/deployed/deployeD/ deploy.sh", "sed -i s/deployeD/deployed/ deploy.sh"),
    ("chmod +x deploy.sh", "chmod -x deploy.sh"),
    ("touch new", "rm new"),
    ("mkdir new", "rmdir new"),
    ("ln -sfn two link", "ln -sfn one link"),
    ("printf 2 > ignored/tool", "printf 1 > ignored/tool"),
    ("printf 2 > ../data/table", "printf 1 > ../data/table"),
    ("echo '#' >> ../policy.toml", "sed -i '$d' ../policy.toml"),
]


def test_an_approval_does_not_apply_once_one_byte_of_a_file_differs(caller):
    prepare(caller)
    caller.write(".gitignore", "ignored/")
    caller.write("ignored/tool", "1")
    caller.host_shell("ln -s one link")
    decide(caller, "approve", propose(caller, PROPOSAL)["approval_id"])
    for change, undo in OTHER_FILES:
        caller.host_shell(change)
        assert propose(caller, PROPOSAL)["outcome"] == "approval_needed", change
        caller.host_shell(undo)
    assert propose(caller, PROPOSAL)["stdout"] == "deployed\n"


def test_an_approval_binds_the_changes_that_the_sandbox_starts_from(user):
    prepare(user)
    earlier = []
    for word in ["reviewed", "swapped"]:
        assert user.shell(f"echo echo {word} > deploy.sh").returncode == 0
        earlier.append(["run", "--from", user.report()["id"], *RUN[1:]])
    decide(user, "approve", ask(user, *earlier[0]))
    ask(user, *earlier[1])
    assert user(*earlier[0]).stdout == "reviewed\n"


def test_the_same_command_with_from_last_runs_once_it_is_approved(user):
    prepare(user)
    assert user.shell("echo echo resumed > deploy.sh").returncode == 0
    command = ["run", "--from", "last", *RUN[1:]]
    decide(user, "approve", ask(user, *command))
    done = user(*command)
    assert done.stdout == "resumed\n", done.stderr


def test_a_report_file_in_the_workspace_leaves_the_approval_good_or_is_named(user):
    prepare(user)
    command = ["run", "--report", "report.json", *RUN[1:]]
    decide(user, "approve", ask(user, *command))
    done = user(*command)
    assert done.stdout == "deployed\n" or "report.json" in done.stderr, done.stderr


def test_one_of_twenty_racing_callers_gets_the_approval(caller):
    def race():
        runs = [caller.start(*RUN) for _ in range(20)]
        return sorted((run.communicate(timeout=PATIENCE)[0], run.returncode) for run in runs)

    prepare(caller)
    assert race() == [(b"", 122)] * 20
    [approval] = caller.json("approvals")
    decide(caller, "approve", approval["id"])
    assert race() == [(b"", 122)] * 19 + [(b"deployed\n", 0)]
    assert [event["type"] for event in steps(caller)].count("approval.used") == 1


def test_asking_again_makes_no_second_request(user):
    prepare(user)
    assert ask(user) == ask(user, "run", "--intent", "other words", *RUN[1:])
    assert len(user.json("approvals", "--all")) == len(steps(user)) == 1


def test_a_request_expires(user):
    prepare(user, 'approvals.ttl = "1s"')
    approval = ask(user)
    until(lambda: state(user, approval) == "expired")
    assert user.json("approvals") == []
    late = user("approve", approval)
    assert late.returncode == 125 and "expired" in late.stderr
    assert steps(user)[-1]["type"] == "approval.expired"
    assert ask(user) != approval


def test_an_approval_that_is_not_used_in_time_expires(user):
    prepare(user, 'approvals.ttl = "3s"')
    until(lambda: user("approve", ask(user)).returncode == 0)
    approval = user.report()["approval_id"]
    until(lambda: state(user, approval) == "expired")
    assert ask(user) != approval


def test_a_rejection_carries_its_reason_back_and_is_final(user):
    prepare(user)
    approval = propose(user, PROPOSAL)["approval_id"]
    decide(user, "reject", approval, "--reason", "use staging")
    result = propose(user, PROPOSAL)
    assert (result["outcome"], result["exit_code"], result["stdout"]) == ("denied", 123, "")
    assert "use staging" in result["reason"] and result["approval_id"] == approval
    assert user("approve", approval).returncode == 125
    last = steps(user)[-1]
    assert (last["type"], last["data"]["reason"]) == ("approval.rejected", "use staging")


@pytest.mark.parametrize(
    ("verb", "ending"), [("approve", (0, b"deployed\n")), ("reject", (123, b""))]
)
def test_wait_lasts_until_the_decision(caller, verb, ending):
    prepare(caller)
    run, approval = waiting(caller)
    assert run.poll() is None
    decide(caller, verb, approval, "--reason", "use staging")
    stdout, stderr = run.communicate(timeout=PATIENCE)
    assert (run.returncode, stdout) == ending
    assert approval.encode() in stderr and (b"use staging" in stderr) == (verb == "reject")


def test_wait_ends_when_the_request_expires(user):
    prepare(user, 'approvals.ttl = "1s"')
    done = user("run", "--wait", *RUN[1:])
    assert (done.returncode, done.stdout) == (122, "") and "expired" in done.stderr


def test_wait_can_be_ended_by_a_signal_or_by_kill(user):
    prepare(user)
    run, _ = waiting(user)
    run.send_signal(signal.SIGTERM)
    assert run.communicate(timeout=PATIENCE)[0] == b"" and run.returncode != 0
    assert user.report()["ended_at"]
    run = user.start("run", "--wait", *RUN[1:])
    run.stderr.readline()
    decide(user, "kill", "last")
    assert run.communicate(timeout=PATIENCE)[0] == b"" and run.returncode == 137


@pytest.mark.parametrize(
    "change",
    [
        "echo echo swapped > deploy.sh",
        "sed -i 's/risk = .production./decision = \"deny\"/' ../policy.toml",
    ],
    ids=["script", "policy"],
)
def test_what_changes_during_the_wait_is_not_covered(user, change):
    prepare(user)
    run, approval = waiting(user)
    user.host_shell(change)
    decide(user, "approve", approval)
    assert run.communicate(timeout=PATIENCE)[0] == b""
    assert run.returncode in [122, 123]


def test_a_secret_that_appears_during_the_wait_is_not_shown(user):
    prepare(user)
    user.write("deploy.sh", "cat .env")
    run, approval = waiting(user)
    user.write(".env", "canary")
    decide(user, "approve", approval)
    assert run.communicate(timeout=PATIENCE)[0] == b""


def test_a_policy_can_keep_the_command_line_from_approving(user):
    prepare(user, "approvals.local = false")
    approval = ask(user)
    for env in [{}, {"SANDWEIR_POLICY": str(user.write("../lax.toml", "version = 1"))}]:
        done = user("approve", approval, env=env)
        assert done.returncode != 0 and "local" in done.stderr
    assert ask(user) == approval


def test_a_denial_cannot_be_turned_into_a_request(user):
    prepare(user)
    assert user("run", "--wait", "--timeout", "9h", *RUN[1:]).returncode == 123
    assert user.json("approvals", "--all") == []


def test_the_reviewer_sees_everything_that_matters(user):
    prepare(user)
    proposal = copy.deepcopy(PROPOSAL)
    proposal["action"]["stdin"] = "typed-in"
    approval = user.json("approvals", propose(user, proposal)["approval_id"])
    expected = ["sh deploy.sh 'a b'", str(user.workspace), "/inputs/data", "A=1", "B=1", "typed-in"]
    expected += ["extra", "network", "production", "scripts deploy", f"uid:{user.uid}"]
    expected += [approval["expires_at"], approval["digest"]]
    for shown in [user("approvals").stdout, user("approvals", approval["id"]).stdout]:
        assert [words for words in expected if words not in shown] == []
        assert "claim" in next(line for line in shown.splitlines() if "ship it" in line)


def test_nothing_that_the_agent_wrote_can_act_on_the_reviewers_terminal(user):
    prepare(user)
    active = "\x1b\r\x08\x7f\x9b\u202e\u2066\u200b\u2028\U000e0041"
    text = f"<{active}\nforged>"
    user.write(f"{text}/file")
    proposal = {
        "intent": text,
        "correlation_id": text,
        "sandbox": {"workspace": text, "labels": {"a": text}, "inputs": [f"{text}/file:/{text}"]},
        "files": [{"path": text, "content": text}],
    }
    fields = {"stdin": text, "env": {"A": text}, "cwd": text}
    for action in [
        {"op": "exec", "argv": ["sh", "deploy.sh", text]},
        {"op": "shell", "command": f"sh deploy.sh '{text}'"},
    ]:
        result = propose(user, proposal | {"action": action | fields})
        assert result["outcome"] == "approval_needed", result["reason"]
    for command in [["approvals"], ["approvals", "--json"], ["show", "last"], ["list"], ["log"]]:
        shown = user(*command, text=False).stdout.decode()
        assert shown and not set(shown) & set(active), command
        assert not [line for line in shown.splitlines() if line.strip().startswith("forged")]


def test_nothing_is_cut_off(user):
    prepare(user)
    long = {name: f"{name}-" * 5000 + "end" for name in ["arg", "var", "input", "file", "intent"]}
    action = {"op": "exec", "argv": ["sh", "deploy.sh", long["arg"]], "stdin": long["input"]}
    proposal = {"intent": long["intent"], "files": [{"path": "a", "content": long["file"]}]}
    propose(user, proposal | {"action": action | {"env": {"A": long["var"]}}})
    shown = user("approvals").stdout
    assert [name for name, text in long.items() if text not in shown] == []


def test_the_reviewer_is_told_of_what_is_hidden_kept_and_resumable(user):
    prepare(user)
    user.write("safety.conf")
    ask(user, "run", "--hide", "safety.conf", "--keep", "dist", "--resumable", *RUN[1:])
    shown = user("approvals").stdout
    assert [word for word in ["safety.conf", "dist", "resumable"] if word not in shown] == []


@pytest.mark.parametrize("ending", ["approve", "reject", "expire"])
def test_the_secrets_of_a_request_leave_the_state_folder_with_it(user, ending):
    def holders():
        files = [path for path in user.state.rglob("*") if path.is_file()]
        return [path for path in files if b"canary-" in path.read_bytes()]

    prepare(user, 'approvals.ttl = "1s"' if ending == "expire" else "")
    proposal = copy.deepcopy(PROPOSAL)
    proposal["action"] |= {"stdin": "canary-input", "env": {"TOKEN": "canary-token"}}
    proposal["files"][0]["content"] = "canary-file"
    approval = propose(user, proposal)["approval_id"]
    if ending == "expire":
        until(lambda: state(user, approval) == "expired")
    else:
        assert holders() and all(path.stat().st_mode & 0o077 == 0 for path in holders())
        decide(user, ending, approval)
    assert holders() == []
    assert "canary" not in json.dumps([user.events(), user.json("approvals", "--all")])


def test_piped_input_is_never_taken_for_an_answer(user):
    prepare(user)
    done = user(*RUN, input="y\n")
    assert (done.returncode, done.stdout) == (122, "")


def test_a_workload_cannot_approve_with_a_sandweir_of_its_own(user):
    prepare(user)
    approval = ask(user)
    user.policy(POLICY.replace('"data"', f'"{user.binary.parent}"'))
    inside = ["/inputs/sandweir", "--state-dir", user.state, "approve", approval]
    done = user("run", "--input", user.binary, "--", *inside, stderr=subprocess.STDOUT)
    assert done.returncode == 125 and done.stdout.startswith("sandweir:")
    assert user.report()["outcome"] == "exited"
    assert state(user, approval) == "pending"
