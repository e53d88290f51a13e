"""`export` copies inspected files to a folder, and replaces nothing there."""

import pytest
from harness import PATIENCE, until
from releasing import ask, exits, recorded, refuses, stage, text, tree

POLICY = 'version = 1\nfiles.roots = ["project"]\n'


def test_added_and_modified_files_are_exported_and_the_workspace_is_left_alone(caller):
    out = caller.write(caller.folder / "out/gone", "stays").parent
    caller.host_shell("echo old | tee edited gone same")
    before = tree(caller.workspace)
    stage(caller, "mkdir new; echo 1 | tee edited new/a; chmod +x new/a; ln -s a new/b; rm gone")
    exits(0, caller("export", "last", "--to", out))
    assert tree(out) == {
        "edited": ("-rw-r--r--", b"1\n"),
        "gone": ("-rw-r--r--", b"stays"),
        "new": ("drwxr-xr-x", None),
        "new/a": ("-rwxr-xr-x", b"1\n"),
        "new/b": ("lrwxrwxrwx", "a"),
    }
    assert tree(caller.workspace) == before
    events = [event["data"] for event in recorded(caller, "file.released")]
    changes = [it for it in caller.report()["changes"] if it["kind"] != "deleted"]
    assert {it["path"]: it["digest"] for it in events} == {c["path"]: c["digest"] for c in changes}
    assert all(event["destination"].startswith(str(out)) for event in events)


def test_a_sandbox_without_a_workspace_exports_chosen_paths_to_a_new_folder(user):
    exits(0, user("run", "--", "sh", "-c", "mkdir -p a/b; echo 1 | tee a/b/c a/d e"))
    exits(0, user("export", "last", "a/b", "--to", "out"))
    assert tree(user.workspace / "out").keys() == {"a", "a/b", "a/b/c"}


def test_what_was_exported_can_still_be_applied_and_exported_again(user):
    stage(user, "echo 1 > made")
    for command in [["export", "--to", "../one"], ["apply"], ["export", "--to", "../two"]]:
        exits(0, user(*command, "last"))
    assert [text(user, f"{folder}/made") for folder in ["../one", ".", "../two"]] == ["1\n"] * 3


def test_a_different_file_is_a_conflict_and_an_equal_one_is_not(caller):
    out = caller.write("../out/taken", "the host's own").parent
    stage(caller, "echo 1 | tee first taken")
    before = tree(out)
    assert "taken" in exits(125, caller("export", "last", "--to", out, "--approve")).stderr
    assert tree(out) == before
    caller.write(out / "taken", "1\n")
    exits(0, caller("export", "last", "--to", out))
    assert tree(out).keys() == {"first", "taken"}


def test_exporting_into_the_workspace_overwrites_nothing_either(user):
    user.write("file", "old")
    stage(user, "echo new > file")
    refuses(user, 125, "export", "last", "--to", ".")


@pytest.mark.parametrize("link", ["ln -s ../outside folder", "ln -s ../outside/file file"])
def test_no_link_in_the_destination_is_followed(user, link):
    user.host_shell(f"mkdir ../out ../outside; cd ../out; {link}")
    stage(user, "mkdir folder; echo 1 | tee folder/a file")
    exits(125, user("export", "last", "--to", "../out"))
    assert tree(user.folder / "outside") == {} and len(tree(user.folder / "out")) == 1


def test_held_files_stop_an_export_unless_they_are_skipped(user):
    stage(user, "echo 1 | tee plain .envrc; mkfifo pipe")
    export = ["export", "last", "--to", "out"]
    refuses(user, 123, *export, "--approve")
    ask(user, *export, "plain", ".envrc")
    exits(0, user(*export, "--skip-held"))
    assert tree(user.workspace / "out").keys() == {"plain"}
    exits(0, user(*export, ".envrc", "--approve"))
    assert tree(user.workspace / "out").keys() == {"plain", ".envrc"}


def test_an_approval_is_bound_to_its_destination(user):
    stage(user, "echo 1 > .envrc")
    approval = ask(user, "export", "last", "--to", "one")
    exits(0, user("approve", approval))
    assert ask(user, "export", "last", "--to", "two") != approval
    assert ask(user, "apply", "last") != approval
    exits(0, user("export", "last", "--to", "one"))
    [event] = recorded(user, "file.released")
    assert (event["data"]["approval_id"], text(user, "one/.envrc")) == (approval, "1\n")


def test_an_approval_does_not_follow_a_destination_that_became_a_link(user):
    user.host_shell("mkdir ../out ../other")
    stage(user, "echo 1 > .envrc")
    waiting = user.start("export", "last", "--to", "../out", "--wait")
    [approval] = until(lambda: user.json("approvals"))
    user.host_shell("rmdir ../out; ln -s other ../out")
    exits(0, user("approve", approval["id"]))
    until(lambda: waiting.poll() is not None or user.json("approvals"))
    assert waiting.poll() != 0 and tree(user.folder / "other") == {}


def test_wait_exports_once_approved(user):
    stage(user, "echo 1 > .envrc")
    waiting = user.start("export", "last", "--to", "out", "--wait")
    exits(0, user("approve", until(lambda: user.json("approvals"))[0]["id"]))
    assert (waiting.wait(PATIENCE), text(user, "out/.envrc")) == (0, "1\n")


def test_a_file_is_judged_by_where_it_would_land(user):
    user.policy(POLICY + 'export.deny_paths = ["deploy/**"]')
    stage(user, "echo 'on: push' > ci.yml")
    ask(user, "export", "last", "--to", ".github/workflows")
    refuses(user, 123, "export", "last", "--to", "deploy", "--approve")
    exits(0, user("export", "last", "--to", "notes"))


def test_a_link_is_judged_by_where_it_would_lead_from_the_destination(user):
    user.host_shell("mkdir door ../out; ln -s .. ../out/door")
    stage(user, "ln -s door/file link")
    assert user("export", "last", "--to", "../out", "--approve").returncode in [123, 125]
    assert tree(user.folder / "out").keys() == {"door"}


def test_the_policy_names_where_exports_may_go(caller):
    caller.host_shell("cd ..; mkdir out out2; ln -s ../out2 out/door")
    caller.policy(POLICY + 'export.destinations = ["out"]')
    stage(caller, "echo 1 > made")
    for place in ["../out2", "../out/../out2", "../out/door", "../out/door/new", "."]:
        refuses(caller, 123, "export", "last", "--to", place, "--approve")
    assert tree(caller.folder / "out2") == {}
    exits(0, caller("export", "last", "--to", "../out/inner"))
    exits(0, caller("apply", "last"))
    assert text(caller, "../out/inner/made") == text(caller, "made") == "1\n"


def test_nothing_is_exported_into_the_state_folder(user):
    stage(user, "echo 1 > made")
    assert user("export", "last", "--to", user.state, "--approve").returncode in [123, 125]
    assert not (user.state / "made").exists()


def test_a_destination_that_is_a_file_is_named(user):
    user.write("not-a-folder")
    stage(user, "echo 1 > made")
    assert "not-a-folder" in refuses(user, 125, "export", "last", "--to", "not-a-folder").stderr
