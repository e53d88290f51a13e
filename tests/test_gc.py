"""`gc` keeps the quarantine to an age and a size, and drops no fresh work unless forced."""

import subprocess

from harness import PATIENCE, until
from releasing import exits, refuses, stage, text

POLICY = 'version = 1\nfiles.roots = ["project"]\n'
MIB = 1 << 20


def leave(caller, name):
    """Leaves one MiB in the quarantine."""
    return stage(caller, f"yes {name} | head -c 1M > {name}")


def kept_mib(caller):
    files = [path for path in caller.state.rglob("*") if path.is_file()]
    return sum(path.stat().st_size for path in files if ".db" not in path.name) // MIB


def test_fresh_work_and_the_means_to_undo_it_are_kept(caller):
    caller.write("applied", "old")
    applied, waiting = leave(caller, "applied"), leave(caller, "waiting")
    exits(0, caller("apply", applied))
    exits(0, caller("gc"))
    exits(0, caller("apply", waiting))
    exits(0, caller("rollback", applied))
    assert text(caller, "applied") == "old"


def test_content_past_the_age_is_dropped_and_its_evidence_stays(caller):
    sandbox = leave(caller, "old")
    changes, events = caller.changes(), caller.events(sandbox)
    until(lambda: exits(0, caller("gc", "--older-than", "1s")) and kept_mib(caller) == 0)
    assert caller.changes() == changes and caller.events(sandbox)[: len(events)] == events
    for command in [["apply"], ["export", "--to", "out"], ["diff"]]:
        assert "gc" in refuses(caller, 125, *command, sandbox).stderr
    assert "gc" in exits(125, caller.shell("true", "--from", sandbox)).stderr


def test_the_policy_sets_the_age_and_undo_data_goes_too(user):
    user.policy(POLICY + 'export.retain = "1s"')
    user.write("file", "x" * MIB)
    exits(0, user("apply", leave(user, "file")))
    until(lambda: exits(0, user("gc")) and kept_mib(user) == 0)
    assert "gc" in refuses(user, 125, "rollback", "last").stderr


def test_over_the_size_released_content_goes_and_unreleased_work_stays(user):
    waiting, applied = leave(user, "waiting"), leave(user, "applied")
    exits(0, user("apply", applied))
    done = user("gc", "--max-size", "1KiB")
    assert kept_mib(user) == 1 and "--force" in done.stdout + done.stderr
    exits(0, user("apply", waiting))


def test_work_that_was_released_only_in_part_stays(user):
    stage(user, "echo 1 | tee a b")
    exits(0, user("apply", "last", "a"))
    user("gc", "--max-size", "1B")
    exits(0, user("apply", "last"))
    assert text(user, "b") == "1\n"


def test_force_drops_the_oldest_work_and_no_more_than_it_must(user):
    user.policy(POLICY + 'export.max_quarantine = "2500KiB"')
    oldest, *others = (leave(user, name) for name in "abc")
    exits(0, user("gc", "--force"))
    assert kept_mib(user) == 2
    refuses(user, 125, "apply", oldest)
    for sandbox in others:
        exits(0, user("apply", sandbox))


def test_a_dry_run_names_what_would_go_and_drops_nothing(user):
    sandbox = leave(user, "file")
    command = ["gc", "--max-size", "1KiB", "--force"]
    assert sandbox in str(user.json(*command, "--dry-run"))
    assert kept_mib(user) == 1
    assert sandbox in str(user.json(*command))
    assert kept_mib(user) == 0 and sandbox not in str(user.json(*command))


def test_run_warns_when_the_quarantine_is_over_its_size(user):
    user.policy(POLICY + 'export.max_quarantine = "1500KiB"')
    script = "yes | head -c 1M > file"
    assert "sandweir gc" not in exits(0, user.shell(script)).stderr
    assert "sandweir gc" in exits(0, user.shell(script)).stderr
    exits(0, user("gc", "--force"))
    assert "sandweir gc" not in exits(0, user.shell("touch file")).stderr


def test_a_running_sandbox_loses_nothing_even_to_force(user):
    first = stage(user, "echo 1 > first")
    command = ["run", "--from", first, "--", "sh", "-c", "echo 2 > second; echo; read line"]
    run = user.start(*command, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"\n"
    exits(0, user("gc", "--max-size", "1B", "--force"))
    run.communicate(b"\n", timeout=PATIENCE)
    exits(0, user("apply", "last"))
    assert (text(user, "first"), text(user, "second")) == ("1\n", "2\n")


def test_a_number_without_a_unit_is_refused(user):
    leave(user, "file")
    for flag in ["--older-than", "--max-size"]:
        exits(125, user("gc", flag, "1", "--force"))
    assert kept_mib(user) == 1
