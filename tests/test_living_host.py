"""The host goes on while a sandbox runs and after its apply. Nobody's work is lost or stuck."""

import os

import pytest
from releasing import GIT, NUMBERS, exits, refuses, stage, stage_while, text
from staging import give_away

COMMIT = f"echo more >> a; {GIT} commit -qam sandbox"
REFRESH = "touch -d 2001-01-01 b; git status --short"


def repository(caller):
    caller.write("a", "a\n")
    caller.write("b", "b\n")
    caller.host_shell(f"git init -q; git add .; {GIT} commit -qm host")


def subject(caller, commit="HEAD"):
    return caller.host_shell(f"git fsck --full; git log -1 --format=%s {commit}").splitlines()[-1]


@pytest.mark.parametrize("when", ["during the run", "before the apply", "after the apply"])
def test_a_refresh_of_the_index_stops_neither_apply_nor_rollback(caller, when):
    repository(caller)
    stage_while(caller, COMMIT, REFRESH if when == "during the run" else "true")
    caller.host_shell(REFRESH if when == "before the apply" else "true")
    exits(0, caller("apply", "last"))
    assert subject(caller) == "sandbox"
    caller.host_shell(REFRESH if when == "after the apply" else "true")
    exits(0, caller("rollback", "last"))
    assert (subject(caller), caller.host_shell("git status --short")) == ("host", "")


def test_what_the_host_has_staged_is_a_conflict(user):
    repository(user)
    stage(user, COMMIT)
    user.host_shell("echo mine >> b; git add b")
    assert ".git/index" in refuses(user, 125, "apply", "last", "--approve").stderr


def test_a_rollback_leaves_the_objects_that_a_new_branch_needs(caller):
    repository(caller)
    stage(caller, COMMIT)
    exits(0, caller("apply", "last"))
    caller.host_shell("git branch keep")
    exits(0, caller("rollback", "last"))
    assert (subject(caller), subject(caller, "keep")) == ("host", "sandbox")


def test_a_rollback_keeps_a_later_mode_and_accepts_a_later_deletion(user):
    user.host_shell("mkdir -m 700 private")
    stage(user, "chmod 755 private; mkdir made; touch made/x made/y")
    exits(0, user("apply", "last"))
    user.host_shell("chmod 750 private; rm made/x")
    refuses(user, 125, "rollback", "last")
    user.host_shell("chmod 755 private")
    exits(0, user("rollback", "last"))
    assert os.listdir(user.workspace) == ["private"]


def test_what_cannot_be_tidied_is_named_and_blocks_nothing(user):
    sandbox = stage(user, "mkdir -p out/sub; echo x > out/sub/file")
    exits(0, user("apply", "last"))
    give_away(user.workspace / "out/sub")
    assert ".sandweir-" in exits(0, user("rollback", sandbox)).stderr
    stage(user, "touch next")
    exits(0, user("apply", "last"))
    exits(0, user("gc"))


def test_a_merge_does_not_make_a_file_that_would_be_held(user):
    user.write("file", NUMBERS)
    user.policy('version = 1\nfiles.roots = ["project"]\nexport.max_file = "1KiB"')
    stage(user, f"sed -i '1i {'x' * 700}' file")
    user.host_shell(f"echo {'y' * 700} >> file")
    refuses(user, 125, "apply", "last", "--merge")
    user.host_shell("sed -i '$s/.*/short/' file")
    exits(0, user("apply", "last", "--merge"))


def test_a_folder_renamed_into_place_during_the_run_is_a_conflict(caller):
    caller.write("d/a", "1\n")
    caller.write("e/a", "mine\n")
    caller.host_shell("touch -d 2001-01-01 e")
    stage_while(caller, "echo 2 >> d/a", "mv d old; mv e d")
    refuses(caller, 125, "apply", "last", "--approve")
    assert text(caller, "d/a") == "mine\n"


def test_a_file_made_between_two_runs_is_not_deleted_with_its_folder(user):
    user.write("d/old")
    stage(user, "rm -r d")
    user.write("d/new", "mine")
    stage(user, "true", "--from", "last")
    refuses(user, 125, "apply", "last", "--approve")


def test_rolled_back_work_counts_as_unreleased(user):
    stage(user, "echo x > file")
    exits(0, user("apply", "last"))
    exits(0, user("rollback", "last"))
    assert user.json("gc", "--max-size", "1B")["removed"] == []
