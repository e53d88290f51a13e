"""Makes change sets, releases them, and reads the host's side afterwards."""

import json
import os
import stat
import subprocess
from pathlib import Path

from harness import PATIENCE

GIT = "git -c user.name=Tester -c user.email=tester@example.com"
NUMBERS = "".join(f"{number}\n" for number in range(1, 21))


def tree(top, without=()):
    """Each path below a folder, with its type and mode, and its bytes or target."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in without]
        for path in (Path(folder, name) for name in folders + files):
            mode, content = path.lstat().st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                content = path.read_bytes()
            found[str(path.relative_to(top))] = (stat.filemode(mode), content)
    return found


def text(caller, path):
    return (caller.workspace / path).read_text()


def exits(code, done):
    assert done.returncode == code, done.stderr
    return done


def stage(caller, script, *flags, **options):
    """Runs a script in a sandbox, and returns the sandbox's ID."""
    exits(0, caller.shell(script, *flags, **options))
    return json.loads(exits(0, caller("show", "last", "--json", **options)).stdout)["id"]


def stage_while(caller, script, host_script):
    """The same, with a script run on the host before the sandbox ends."""
    script += "\necho ready; read"
    run = caller.start("run", "-w", ".", "--", "bash", "-ec", script, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    caller.host_shell(host_script)
    run.communicate(b"\n", timeout=PATIENCE)
    assert run.returncode == 0
    return caller.report()["id"]


def directly(caller, script):
    """Runs a script on a copy of the workspace, outside any sandbox, and returns the copy."""
    direct = caller.folder / "direct"
    caller.host_shell(f"cp -a . {direct}")
    caller.host_shell(script, cwd=direct)
    return direct


def refuses(caller, code, *command):
    """Runs a command that must end with `code` and leave the workspace as it is."""
    before = tree(caller.workspace)
    done = exits(code, caller(*command))
    assert tree(caller.workspace) == before
    return done


def ask(caller, *command):
    """Runs a release that needs an approval, and returns the approval's ID."""
    done = refuses(caller, 122, *command, "--json")
    approval = json.loads(done.stdout)["approval_id"]
    assert approval in done.stderr
    return approval


def states(caller, sandbox="last"):
    return {change["path"]: change["state"] for change in caller.report(sandbox)["changes"]}


def recorded(caller, kind, sandbox="last"):
    """The events of a type for the report's changes, without the folders that those imply."""
    listed = caller.changes(sandbox)
    events = (event for event in caller.events(sandbox) if event["type"] == kind)
    return [event for event in events if event["data"]["path"] in listed]
