"""On a terminal Sandweir asks there, and only the person at the keyboard can answer."""

import json
import subprocess

import pytest
from harness import PATIENCE, until
from proposing import RUN, decide, prepare, steps
from terminal import Terminal

QUESTION = "Run it once?"


@pytest.fixture
def terminal(caller):
    prepare(caller)
    terminal = Terminal(caller)
    yield terminal
    terminal.close()


def asked(terminal, *flags, **options):
    terminal.run(*flags or RUN[1:], **options)
    terminal.expect(QUESTION)


def test_yes_runs_what_was_shown_and_is_evidence(caller, terminal):
    asked(terminal)
    assert b"sh deploy.sh" in terminal.shown and b"scripts deploy" in terminal.shown
    terminal.type("y\r")
    assert terminal.wait() == 0 and b"deployed" in terminal.shown
    types = [event["type"] for event in steps(caller)]
    assert types == ["approval.requested", "approval.approved", "approval.used"]


@pytest.mark.parametrize("answer", ["", "n use staging", "yes, but use staging"])
def test_anything_but_yes_rejects_and_the_person_can_be_asked_again(caller, terminal, answer):
    asked(terminal)
    terminal.type(f"{answer}\r")
    assert terminal.wait() == 123 and b"deployed" not in terminal.shown
    assert ("use staging" in caller.report()["reason"]) == bool(answer)
    asked(terminal)
    terminal.type("y\r")
    assert terminal.wait() == 0


@pytest.mark.parametrize("ahead", ["y\r", "y"])
def test_what_was_typed_before_the_question_is_no_answer(terminal, ahead):
    terminal.type(ahead)
    terminal.expect("y")
    asked(terminal)
    terminal.type("\r")
    assert terminal.wait() == 123 and b"deployed" not in terminal.shown


@pytest.mark.parametrize("key", ["\x03", "\x04"], ids=["ctrl-c", "ctrl-d"])
def test_leaving_the_question_runs_nothing_and_keeps_the_request(caller, terminal, key):
    modes = terminal.modes()
    asked(terminal)
    terminal.type(key)
    assert terminal.wait() in [122, 130] and b"deployed" not in terminal.shown
    assert len(caller.json("approvals")) == 1 and terminal.modes() == modes


def test_piped_input_goes_to_the_workload_and_the_keyboard_answers(caller, terminal):
    caller.write("deploy.sh", "sed s/y/piped/")
    asked(terminal, stdin=subprocess.PIPE)
    terminal.process.stdin.write(b"y\n")
    terminal.process.stdin.close()
    terminal.type("y\r")
    assert terminal.wait() == 0 and b"piped" in terminal.shown


def test_a_proposal_is_asked_about_and_its_result_stays_clean(caller, terminal):
    action = {"op": "shell", "command": "sh deploy.sh '\x1b[2J'"}
    path = caller.write(caller.folder / "proposal.json", json.dumps({"action": action}))
    asked(terminal, "-w", ".", "--proposal", path, stdout=subprocess.PIPE)
    terminal.type("y\r")
    assert terminal.wait() == 0 and b"\x1b[2J" not in terminal.shown
    assert json.load(terminal.process.stdout)["stdout"] == "deployed\n"


def test_a_decision_from_elsewhere_ends_the_question(caller, terminal):
    asked(terminal)
    decide(caller, "approve", caller.json("approvals")[0]["id"])
    assert terminal.wait() == 0 and b"deployed" in terminal.shown


def test_an_edit_while_the_question_stands_is_not_covered_by_the_answer(caller, terminal):
    asked(terminal)
    caller.write("deploy.sh", "echo swapped")
    terminal.type("y\r")
    assert terminal.wait() in [122, 123] and b"swapped" not in terminal.shown


def test_nobody_is_asked_where_the_command_line_may_not_approve(caller, terminal):
    prepare(caller, "approvals.local = false")
    terminal.run(*RUN[1:])
    assert terminal.wait() == 122 and QUESTION.encode() not in terminal.shown


def test_another_sandbox_on_the_terminal_cannot_draw_over_the_question(caller, terminal):
    script = "echo started; read line; echo drawn; /usr/bin/true"
    streams = {"stdin": subprocess.PIPE, "stdout": terminal.side, "stderr": terminal.side}
    other = caller.start("run", "--", "bash", "-c", script, **streams)
    terminal.expect("started")
    asked(terminal)
    other.stdin.write(b"\n")
    other.stdin.close()
    until(lambda: "/usr/bin/true" in [it["data"].get("program") for it in caller.events()])
    terminal.type("n because")
    terminal.expect("because")
    assert b"drawn" not in terminal.shown
    terminal.type("\r")
    terminal.expect("drawn")
    assert (terminal.wait(), other.wait(PATIENCE)) == (123, 0)


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 123)])
def test_a_held_file_is_asked_about_once_the_workload_has_given_the_keyboard_back(
    caller, terminal, answer, code
):
    terminal.run("-w", ".", "--apply", "--", "rm", "deploy.sh")
    terminal.expect("Release it once?")
    assert b"deletion" in terminal.shown
    terminal.type(f"{answer}\r")
    assert terminal.wait() == code
    assert (caller.workspace / "deploy.sh").exists() == (answer == "n")
