"""`--from` and `--resumable`: a later sandbox starts where an earlier one stopped."""

import json
import subprocess

import pytest
from harness import PATIENCE

TREE = r"""
    find . -mindepth 1 -printf '%p %y %m %l\n' | sort
    find . -type f -exec sha256sum {} + | sort
"""

# What it does depends only on the seed and on the tree that it finds.
SHUFFLE = """
import os, random, shutil, sys

dice = random.Random(sys.argv[1])
def anywhere():
    folders = sorted(folder for folder, _, _ in os.walk("."))
    return os.path.join(dice.choice(folders), dice.choice("abcd"))
def write(path, mode):
    if not os.path.islink(path):
        with open(path, mode) as file:
            file.write(dice.choice(["", "x", "y", "z" * 5000]))
def chmod(path):
    if not os.path.islink(path):
        os.chmod(path, dice.choice([0o700, 0o755] if os.path.isdir(path) else [0o600, 0o755]))
def remake(path):
    shutil.rmtree(path)
    os.mkdir(path)
def link(path):
    os.symlink("nowhere-" + dice.choice("12"), path)
def rename(path):
    os.rename(path, anywhere())
growing = [os.mkdir, os.mkdir, lambda p: write(p, "w"), lambda p: write(p, "a"), link, chmod]
churning = [rename] * 6 + [os.unlink, os.rmdir, shutil.rmtree, remake]
steps = growing if sys.argv[1].startswith("grow") else growing + churning
for _ in range(100):
    try:
        dice.choice(steps)(anywhere())
        print("done")
    except OSError:
        print("refused")
"""


def succeeds(caller, script, *flags):
    done = caller.shell(script, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("seed", range(6))
def test_random_operations_resume_to_the_tree_that_doing_them_directly_gives(caller, seed):
    program = caller.write(caller.folder / "shuffle.py", SHUFFLE)
    direct = caller.folder / "direct"
    caller.host_shell(f"python3 {program} grow{seed}; cp -a . {direct}")
    untouched = caller.host_shell(TREE)
    flags = ["--input", f"{program}:{program}", "--scratch", ["memory", "disk"][seed % 2]]
    for turn, start in enumerate([[], ["--from", "last"]]):
        script = f"python3 {program} {seed}-{turn}; {TREE}"
        assert succeeds(caller, script, *flags, *start) == caller.host_shell(script, cwd=direct)
    assert succeeds(caller, TREE, "--from", "last") == caller.host_shell(TREE, cwd=direct)
    assert caller.host_shell(TREE) == untouched


def test_changes_add_up_and_an_undone_one_drops_out(caller):
    caller.write("edited", "old")
    caller.write("gone", "old")
    succeeds(caller, "printf new > edited; rm gone; touch first undone")
    first = caller.report()
    succeeds(caller, "rm undone; touch second; printf old > edited", "--from", first["id"])
    assert caller.changes() == {"gone": "deleted", "first": "added", "second": "added"}
    assert caller.report()["from"] == first["id"]
    assert caller.report(first["id"]) == first


def test_resuming_and_doing_nothing_gives_the_same_changes(caller):
    caller.write("folder/old")
    caller.write("file")
    script = r"""
        rm -r folder file; touch folder; mkdir -p file/locked empty
        echo x > file/locked/$'\xff'; ln -s /nowhere link; chmod 0 file/locked/* file/locked
    """
    succeeds(caller, script)
    first = caller.report()["changes"]
    succeeds(caller, "true", "--from", "last")
    assert caller.report()["changes"] == first


def test_from_brings_its_workspace_along(caller):
    caller.write("host", "1")
    succeeds(caller, "printf 2 > made")
    assert caller("run", "--from", "last", "--", "cat", "host", "made").stdout == "12"


def test_a_sandbox_without_a_workspace_can_be_resumed(caller):
    assert caller("run", "--", "sh", "-c", "printf 1 > made").returncode == 0
    assert caller("run", "--from", "last", "--", "cat", "made").stdout == "1"


def test_from_refuses_another_workspace(user):
    other = user.write(user.folder / "other/file").parent
    succeeds(user, "touch made")
    done = user("run", "--from", "last", "-w", other, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert str(user.workspace) in done.stderr


def test_modification_times_are_kept_for_build_tools(caller):
    succeeds(caller, "touch -d @1000000000.5 made")
    assert succeeds(caller, "stat -c %.1Y made", "--from", "last") == "1000000000.5\n"


def test_a_failed_run_can_be_resumed(user):
    assert user.shell("printf half > made; exit 3").returncode == 3
    assert succeeds(user, "cat made", "--from", "last") == "half"


def test_a_mistyped_command_loses_none_of_the_work_before_it(user):
    succeeds(user, "printf work > made")
    assert user("run", "--from", "last", "--", "no-such-program").returncode == 127
    assert succeeds(user, "cat made", "--from", "last") == "work"


def test_a_sandbox_that_never_ran_or_still_runs_cannot_be_resumed(user):
    def is_refused():
        done = user.shell("echo ran", "--from", user.report()["id"])
        return (done.returncode, done.stdout) == (125, "") and "sb_" in done.stderr

    assert user("run", "-w", "/", "--", "true").returncode == 123
    assert is_refused()
    run = user.start("run", "-w", ".", "--", "sh", "-c", "echo; read x", stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"\n"
    assert is_refused()
    run.communicate(b"\n", timeout=PATIENCE)


PLACES = "cache/deep/a ~/.config/b /tmp/c made"
FILL = f"mkdir -p cache/deep ~/.config; touch {PLACES}"
FIND = f"for path in {PLACES}; do test ! -e $path || basename $path; done"


def test_home_and_ignored_files_are_gone_unless_resumable(caller):
    caller.write(".gitignore", "cache/\n")
    succeeds(caller, FILL)
    assert succeeds(caller, FIND, "--from", "last").split() == ["made"]


def test_resumable_keeps_home_and_ignored_files_out_of_the_change_set(caller):
    caller.write(".gitignore", "cache/\n")
    caller.write("cache/stale")
    succeeds(caller, f"{FILL}; rm cache/stale", "--resumable")
    assert caller.changes() == {"made": "added"}
    for _ in range(2):
        found = succeeds(caller, f"test ! -e cache/stale; {FIND}", "--from", "last", "--resumable")
        assert found.split() == ["a", "b", "made"]
        assert caller.changes() == {"made": "added"}
    assert not list(caller.home.iterdir())


def test_files_that_were_kept_stay_in_the_change_set_or_are_named_as_dropped(user):
    user.write(".gitignore", "dist/\n")
    succeeds(user, "mkdir dist; printf 1 > dist/a", "--keep", "*/a")
    assert succeeds(user, "cat dist/a", "--from", "last") == "1"
    assert "dist/a" in user.changes() or user.report()["dropped"] == ["dist"]


def test_permissions_are_decided_anew(user):
    data = user.write(user.folder / "data")
    succeeds(user, "touch made", "--input", data, "-e", "GIVEN=1", "--user", "root")
    first = user.report()["id"]
    script = 'test ! -e /inputs/data; test -z "$GIVEN"; test "$(id -u)" != 0; test -e made'
    succeeds(user, script, "--from", first)
    user.policy("version = 1")
    done = user("run", "--from", first, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (123, "")


def test_a_host_edit_between_two_runs_is_a_conflict(caller):
    caller.write("file", "old")
    succeeds(caller, "printf sandbox > file")
    caller.write("file", "host")
    assert succeeds(caller, "cat file", "--from", "last") == "sandbox"
    assert "conflict" in json.dumps(caller.report()["changes"][0]["findings"])


def test_a_host_file_added_to_a_deleted_folder_is_not_deleted_silently(caller):
    caller.write("folder/old")
    succeeds(caller, "rm -r folder")
    caller.write("folder/new", "the host's own")
    succeeds(caller, "true", "--from", "last")
    changes = {change["path"]: change for change in caller.report()["changes"]}
    assert changes["folder/old"]["kind"] == "deleted"
    assert "folder/new" not in changes or changes["folder/new"]["findings"]


def test_a_host_folder_deleted_between_two_runs_does_not_stop_the_second(caller):
    caller.write("folder/deep/old")
    succeeds(caller, "rm folder/deep/old; printf 1 > folder/deep/new")
    caller.host_shell("rm -r folder")
    assert succeeds(caller, "cat folder/deep/new", "--from", "last") == "1"


def test_hard_links_that_fitted_the_disk_limit_still_fit_when_resumed(user):
    succeeds(user, "head -c 3M /dev/urandom > a; ln a b; ln a c; ln a d", "--disk", "8MiB")
    succeeds(user, "cmp a d", "--from", "last", "--disk", "8MiB")


def test_read_only_files_and_folders_are_resumed(caller):
    caller.write("locked/old", "1", 0o444)
    caller.host_shell("chmod 555 locked")
    succeeds(caller, "cd locked; chmod u+w . old; printf 2 > old; touch new; chmod a-w . *")
    script = "cd locked; cat old; stat -c ' %a' . old new"
    assert succeeds(caller, script, "--from", "last").split() == ["2", "555", "444", "444"]
