"""A release that is killed, disturbed or out of room ends wholly done or wholly undone.

strace kills or stops the real binary at the first call of a kind, then at the second, and so on.
"""

import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, until
from releasing import directly, exits, stage, tree
from staging import own_mounts

HOST = "mkdir kept gone; echo old | tee kept/edited gone/file turns"
CHANGE = """
    rm -r gone turns; mkdir turns; chmod 750 kept
    echo new | tee kept/edited turns/made; ln -s edited kept/link
"""
APPLY = ["apply", "last", "--approve"]
ROLLBACK = ["rollback", "last"]
RENAMES = ["renameat2", "renameat"]
CALLS = {
    "names": [*RENAMES, "mkdirat", "unlinkat", "symlinkat", "linkat"],
    "modes and syncs": ["fchmod", "fchmodat", "fsync", "fdatasync", "syncfs"],
    "records": ["pwrite64"],
}


def traced(caller, call, number, name, command):
    """A command line that gets the named signal as it makes that call for that time."""
    # The question mark passes over a call that this architecture lacks.
    rules = ["-e", f"trace=?{call}", "-e", f"inject=?{call}:signal={name}:when={number}"]
    return ["strace", "-f", "-o", caller.folder / "trace", *rules, caller.binary, *command]


def is_killed(caller, call, number, command):
    done = caller.on_host(traced(caller, call, number, "KILL", command))
    assert done.returncode in [0, -signal.SIGKILL], done.stderr
    return done.returncode != 0


def disturbed(caller, call, number, command, script):
    """Runs a script on the host while the command stands still just after that call.

    Returns the ended command, or None if it never came that far.
    """
    trace = caller.write(caller.folder / "trace")
    process = caller.start_on_host(traced(caller, call, number, "STOP", command))
    until(lambda: process.poll() is not None or "stopped by SIGSTOP" in trace.read_text())
    if has_stopped := process.poll() is None:
        caller.host_shell(script)
        os.killpg(process.pid, signal.SIGCONT)
    _, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode in ([0, 125] if has_stopped else [0]), stderr
    done = subprocess.CompletedProcess(command, process.returncode, None, stderr.decode())
    return done if has_stopped else None


def at_every_step(calls, attempt):
    """`attempt` tells whether the command came as far as that call."""
    reached = 0
    for call in calls:
        for number in itertools.count(1):
            print(f"at {call} {number}")
            if not attempt(call, number):
                break
            reached += 1
    assert reached > 0


def afresh(caller, script=CHANGE):
    caller.host_shell(f"find . -mindepth 1 -delete; {HOST}")
    exits(0, caller.shell(script))


def both_trees(caller):
    caller.host_shell(HOST)
    return tree(caller.workspace), tree(directly(caller, CHANGE))


def recovers_to_new(caller, old, new, old_state):
    """Lets the next command recover, and checks that the files and the records agree."""
    exits(0, caller("list"))
    found, changes = tree(caller.workspace), caller.report()["changes"]
    assert found in [old, new]
    assert {it["state"] for it in changes} == {"released" if found == new else old_state}
    paths, events = [it["path"] for it in changes], caller.events("last")
    kinds = [event["type"] for event in events if event["data"].get("path") in paths]
    net = kinds.count("file.released") - kinds.count("file.rolled_back")
    assert net == (len(changes) if found == new else 0)
    return found == new


@pytest.mark.parametrize("calls", CALLS)
def test_an_apply_killed_at_any_step_is_finished_or_undone(user, calls):
    old, new = both_trees(user)
    if calls == "records":
        # Recording an approval takes many writes, and the kills at each sync fall between them.
        user.policy('version = 1\nfiles.roots = ["project"]\nrisk.destructive = "allow"')
    exits(0, user.shell(CHANGE))

    def attempt(call, number):
        was_killed = is_killed(user, call, number, APPLY)
        is_done = recovers_to_new(user, old, new, "quarantined")
        assert is_done or was_killed
        if is_done:
            exits(0, user(*ROLLBACK))
            assert tree(user.workspace) == old
            exits(0, user.shell(CHANGE))
        return was_killed

    at_every_step(CALLS[calls], attempt)


@pytest.mark.parametrize("calls", CALLS)
def test_a_rollback_killed_at_any_step_is_finished_or_undone(user, calls):
    old, new = both_trees(user)

    def attempt(call, number):
        if tree(user.workspace) == old:
            exits(0, user.shell(CHANGE))
            exits(0, user(*APPLY))
        was_killed = is_killed(user, call, number, ROLLBACK)
        assert not recovers_to_new(user, old, new, "rolled_back") or was_killed
        return was_killed

    at_every_step(CALLS[calls], attempt)


def test_an_export_killed_at_any_step_is_finished_or_undone(root):
    stage(root, "mkdir folder; echo new | tee a folder/b")

    def attempt(call, number):
        out = root.folder / f"{call}-{number}"
        out.mkdir()
        was_killed = is_killed(root, call, number, ["export", "last", "--to", out])
        exits(0, root("list"))
        assert sorted(tree(out)) in [[], ["a", "folder", "folder/b"]]
        return was_killed

    at_every_step(CALLS["names"], attempt)


def kill_halfway(caller, old):
    """Kills an apply at the first rename that leaves one of the old files changed."""
    for call in RENAMES:
        for number in itertools.count(1):
            afresh(caller)
            if not is_killed(caller, call, number, APPLY):
                break
            if not old.items() <= tree(caller.workspace).items():
                return call, number
            exits(0, caller("list"))
    pytest.fail("no rename falls in the middle of an apply")


def test_a_recovery_that_is_killed_too_is_taken_up_again(root):
    old, new = both_trees(root)
    halfway = kill_halfway(root, old)
    recovers_to_new(root, old, new, "quarantined")

    def attempt(call, number):
        afresh(root)
        assert is_killed(root, *halfway, APPLY)
        was_killed = is_killed(root, call, number, ["list"])
        recovers_to_new(root, old, new, "quarantined")
        return was_killed

    at_every_step(CALLS["names"], attempt)


def assert_edit_is_kept(caller, done):
    """It is in its place or, where the old file had to go back there, under a name that is told."""
    found = tree(caller.workspace).items()
    [path] = [path for path, (_, content) in found if "mine" in str(content)]
    assert path == "kept/edited" or path in done.stderr


def test_an_edit_between_a_kill_and_the_recovery_is_not_lost(user):
    def attempt(call, number):
        afresh(user)
        was_killed = is_killed(user, call, number, APPLY)
        user.host_shell("echo mine >> kept/edited")
        assert_edit_is_kept(user, exits(0, user("list")))
        return was_killed

    at_every_step(RENAMES, attempt)


@pytest.mark.parametrize("command", [APPLY, ROLLBACK], ids=["apply", "rollback"])
def test_an_edit_made_while_it_runs_is_not_lost(user, command):
    def attempt(call, number):
        afresh(user)
        if command == ROLLBACK:
            exits(0, user(*APPLY))
        if done := disturbed(user, call, number, command, "echo mine >> kept/edited"):
            assert_edit_is_kept(user, done)
        return done

    at_every_step(RENAMES, attempt)


@pytest.mark.parametrize("command", [APPLY, ROLLBACK], ids=["apply", "rollback"])
def test_a_link_swapped_in_while_it_runs_is_not_followed(root, command):
    outside = root.folder / "outside"

    def attempt(call, number):
        afresh(root, "cd kept; echo new > edited; mkdir made; chmod 750 .")
        if command == ROLLBACK:
            exits(0, root(*APPLY))
        root.host_shell(f"rm -rf {outside}; mkdir {outside}; cp -a kept {outside}")
        before = tree(outside)
        swap = f"mv kept aside; ln -s {outside}/kept kept"
        done = disturbed(root, call, number, command, swap)
        root("list")
        assert tree(outside) == before
        return done

    lookups = ["openat2"] if command == APPLY else []
    at_every_step([*CALLS["names"], "fchmod", "fchmodat", "fsync", *lookups], attempt)


def test_another_command_leaves_a_running_apply_alone(user):
    _, new = both_trees(user)

    def attempt(call, number):
        afresh(user)
        done = disturbed(user, call, number, APPLY, "sandweir list")
        assert tree(user.workspace) == new
        return done

    at_every_step(RENAMES, attempt)


def small_disk(caller, folder):
    """Mounts 4 MiB on a folder. Returns the options that run a command there, and a way in."""
    folder.mkdir(exist_ok=True)
    owner = f"uid={caller.uid},gid={caller.uid}"
    enter = own_mounts(caller, f"mount -t tmpfs -o size=4m,mode=700,{owner} none {folder}")
    return {"before": enter}, Path(f"/proc/{caller.started[-1].pid}/root{folder}")


def fill(disk, leaving=0):
    room = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - leaving))
    return disk / "filler"


def test_a_full_destination_is_left_as_it_was_and_works_once_there_is_room(caller):
    there, disk = small_disk(caller, caller.workspace)
    caller.host_shell(f"{HOST}; yes | head -c 1M > was-large", **there)
    stage(caller, f"{CHANGE}\necho > was-large; yes | head -c 2M > z-large", **there)
    for command, marker in [(APPLY, "z-large"), (ROLLBACK, "gone")]:
        filler = fill(disk, leaving=64 * 1024)
        before = tree(disk)
        assert "space" in exits(125, caller(*command, **there)).stderr
        exits(0, caller("list", **there))
        assert tree(disk) == before
        filler.unlink()
        exits(0, caller(*command, **there))
        assert marker in tree(disk)


def test_a_full_state_folder_leaves_the_workspace_wholly_old_or_wholly_new(user):
    there, disk = small_disk(user, user.state)
    old, new = both_trees(user)
    for room in itertools.count(0, 24 * 1024):
        exits(0, user.shell(CHANGE, **there))
        filler = fill(disk, leaving=room)
        done = user(*APPLY, stdout=subprocess.DEVNULL, **there)
        filler.unlink()
        exits(0, user("list", **there))
        if done.returncode == 0:
            break
        exits(125, done)
        if tree(user.workspace) == new:
            exits(0, user(*ROLLBACK, **there))
        assert tree(user.workspace) == old
    assert room > 0 and tree(user.workspace) == new
