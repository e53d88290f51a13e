"""Plays the agent and the reviewer."""

import json

POLICY = """
version = 1
files.roots = ["project", "data"]
risk.privileged = "allow"
commands = [{ match = ["sh"], risk = "production", reason = "scripts deploy" }]
profiles.other = {}
"""


RUN = ["run", "-w", ".", "--", "sh", "deploy.sh"]


def prepare(caller, more=""):
    caller.write("deploy.sh", "echo deployed\n")
    caller.write(caller.folder / "data/table", "1")
    caller.policy(POLICY + more)


def decide(caller, *arguments):
    done = caller(*arguments)
    assert done.returncode == 0, done.stderr


def steps(caller):
    return [event for event in caller.events() if event["type"].startswith("approval.")]


def propose(caller, proposal, *flags):
    text = proposal if isinstance(proposal, bytes) else json.dumps(proposal).encode()
    done = caller("run", *flags, "--proposal", "-", input=text)
    result = json.loads(done.stdout)
    assert result["exit_code"] == done.returncode
    return result
