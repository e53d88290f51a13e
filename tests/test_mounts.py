"""What a sandbox is given: inputs, unusual workspaces, and the paths that it never gets."""

import hashlib
import os
import re
import shlex

import pytest
from staging import STRANGER, give_away, own_mounts


def inputs(caller):
    return [mount for mount in caller.report()["mounts"] if mount["mode"] == "ro"]


def test_an_input_file_is_at_its_name_and_hashed_into_the_report(caller):
    data = caller.write("data.csv", "1,2\n")
    assert caller("run", "--input", "data.csv", "--", "cat", "/inputs/data.csv").stdout == "1,2\n"
    digest = "sha256:" + hashlib.sha256(b"1,2\n").hexdigest()
    assert inputs(caller) == [
        {"source": str(data), "target": "/inputs/data.csv", "mode": "ro", "digest": digest}
    ]


def test_a_folders_digest_follows_its_contents(user):
    def digest(step):
        user.host_shell(step)
        assert user("run", "--input", "data/", "--", "ls", "/inputs/data/deep").returncode == 0
        return inputs(user)[0]["digest"]

    file = user.write("data/deep/a", "1")
    steps = ["true", f"printf 2 > {file}", f"chmod +x {file}", f"mv {file} {file}2"]
    digests = [digest(step) for step in steps]
    assert len(set(digests)) == len(steps)
    assert digest("touch data/deep/*") == digests[-1]


@pytest.mark.parametrize("place", ["/srv/a b/c", "/tmp/in/c", "/home/sandbox/.config/c", "/c"])
def test_an_input_goes_where_it_is_told(caller, place):
    caller.write("file", "1")
    caller.write("folder/inner", "2")
    flags = ["--input", f"file:{place}", "--input", f"folder:{place}2"]
    done = caller("run", *flags, "--", "cat", place, f"{place}2/inner")
    assert done.stdout == "12", done.stderr


def test_a_linked_input_keeps_the_name_that_was_typed(user):
    real = user.write("real", "1")
    user.host_shell("ln -s real typed")
    assert user("run", "--input", "typed", "--", "cat", "/inputs/typed").stdout == "1"
    assert inputs(user)[0]["source"] == str(real)


def test_an_input_inside_the_workspace_is_read_only_and_no_change(caller):
    file = caller.write(caller.folder / "data/file", "given")
    caller.write("covered", "host")
    places = [f"{file}:/workspace/covered", f"{file}:{caller.workspace}/new/deep/file"]
    places.append(f"{file.parent}:/workspace/folder")
    script = """
        for path in covered new/deep/file folder/file; do
            cat $path; if echo x >> $path; then exit 1; fi
        done
        touch made
    """
    done = caller.shell(script, *(f"--input={place}" for place in places))
    assert (done.returncode, done.stdout) == (0, "given" * 3), done.stderr
    assert caller.changes() == {"made": "added"}


def test_an_input_inside_an_empty_workspace_is_no_change(caller):
    caller.write("file", "given")
    done = caller("run", "--input", "file:/workspace/deep/file", "--", "cat", "deep/file")
    assert done.stdout == "given", done.stderr
    assert caller.changes() == {}


def test_an_input_is_not_placed_through_a_link_in_the_workspace(caller):
    outside = caller.write(caller.folder / "outside/canary").parent
    caller.write("file", "given")
    caller.host_shell(f"ln -s {outside} link")
    done = caller.shell("cat link/file; ls link", "--input", "file:/workspace/link/file")
    assert (done.returncode, done.stdout) in [(125, ""), (0, "givenfile\n")], done.stderr
    assert os.listdir(outside) == ["canary"]


def test_private_inputs_and_workspaces_can_be_read(caller):
    file = caller.write(caller.home / "file", "1", 0o600)
    folder = caller.write(caller.home / "folder/inner", "2", 0o400).parent
    workspace = caller.write(caller.home / "project/own", "3", 0o600).parent
    folder.chmod(0o700)
    workspace.chmod(0o700)
    flags = ["--input", file, "--input", folder, "-w", workspace]
    done = caller("run", *flags, "--", "cat", "/inputs/file", "/inputs/folder/inner", "own")
    assert done.stdout == "123", done.stderr


@pytest.mark.parametrize("name", ["a b", "a,b", "a:b", "a\\b", "a\nb", "é", os.fsdecode(b"\xff")])
def test_a_workspace_can_have_any_name(caller, name):
    folder = caller.write(f"{name}/file", "1").parent
    caller.write(folder / ".env")
    done = caller("run", "-w", folder, "--", "sh", "-c", "cat file; touch made")
    assert done.stdout == "1", done.stderr
    assert caller("run", "--from", "last", "--", "ls", "-A").stdout == "file\nmade\n"


@pytest.mark.parametrize(
    "place", ["/", "/usr", "/etc", "/proc/x", "/dev/x", "/tmp", "/workspace", "/a/../usr", "a"]
)
def test_an_input_cannot_take_the_place_of_the_sandboxs_own_folders(user, place):
    user.write("data/file")
    done = user("run", "--input", f"data:{place}", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert place in done.stderr


def test_two_inputs_cannot_share_a_place(user):
    user.write("a/data")
    user.write("b/data")
    done = user("run", "--input", "a/data", "--input", "b/data", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "/inputs/data" in done.stderr


def test_a_pipe_is_no_input(user):
    user.host_shell("mkfifo pipe")
    done = user("run", "--input", "pipe", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "regular file" in done.stderr


@pytest.mark.parametrize("flag", ["-w", "--input", "--toolchain"])
def test_protected_paths_are_denied_also_through_links(caller, flag):
    for name in [".ssh/deep/key", ".aws/config", ".config/gh/hosts.yml", "project/file"]:
        caller.write(caller.home / name)
    assert caller("run", flag, caller.home / "project", "--", "touch", "/tmp/a").returncode == 0
    paths = [caller.state, caller.state / "run", "/", caller.home, caller.folder]
    paths += [caller.home / name for name in [".ssh", ".ssh/deep", ".aws", ".config", "project/.."]]
    for number, path in enumerate(paths):
        link = caller.workspace / f"link{number}"
        link.symlink_to(path)
        for given in [path, link]:
            done = caller("run", flag, given, "--", "echo", "ran")
            assert (done.returncode, done.stdout) == (123, ""), (path, done.stderr)


def test_a_policy_cannot_grant_a_protected_path(user):
    key = user.write(user.home / ".ssh/key")
    token = user.write(user.home / ".npmrc")
    user.policy('version = 1\n[files]\nroots = ["/"]')
    assert user.shell("true").returncode == 0
    for path in [key, token, user.home, user.state, user.state / "sandweir.db"]:
        done = user("run", "--input", path, "--", "echo", "ran")
        assert (done.returncode, done.stdout) == (123, ""), path


def test_credentials_that_home_only_links_to_are_protected(user):
    user.write("dotfiles/ssh/key", "canary")
    user.write("settings/npmrc", "canary")
    user.write("settings/plain", "control")
    user.host_shell('ln -s "$PWD/dotfiles/ssh" ~/.ssh; ln -s "$PWD/settings/npmrc" ~/.npmrc')
    assert user("run", "-w", "dotfiles", "--", "true").returncode == 123
    assert user("run", "-w", "settings", "--", "cat", "plain", "npmrc").stdout == "control"


def test_a_state_folder_inside_the_workspace_is_denied(user):
    done = user.shell("echo ran", "--state-dir", "state")
    assert (done.returncode, done.stdout) == (123, "")
    assert "--state-dir" in done.stderr


@pytest.mark.parametrize("bound", ["state", "."])
def test_the_state_folder_is_not_reached_through_a_bind_mount(caller, bound):
    assert caller("run", "--", "true").returncode == 0
    caller.host_shell("mkdir alias")
    before = own_mounts(caller, f"mount --bind {caller.folder / bound} alias")
    for workspace in ["alias", "."]:
        done = caller("run", "-w", workspace, "--", "find", ".", before=before)
        assert "sandweir.db" not in done.stdout, workspace


def test_the_flag_named_for_a_linked_worktree_makes_git_work(caller):
    caller.write("file", "1")
    tree = caller.folder / "linked tree"
    caller.host_shell(f"""
        git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm 1
        git worktree add -qb linked '{tree}'; echo 2 > '{tree}/file'
    """)
    status = ["--", "git", "status", "--short"]
    failed = caller("run", "-w", tree, *status)
    advice = re.search("add: (.*)", failed.stderr)
    assert advice, failed.stderr
    done = caller("run", "-w", tree, *shlex.split(advice[1]), *status)
    assert (done.returncode, done.stdout, done.stderr) == (0, " M file\n", "")


def test_a_workspace_of_another_owner_can_be_worked_in(caller):
    caller.write("deep/file", "old")
    caller.write("deep/.env")
    caller.host_shell("git init -q")
    give_away(caller.workspace)
    done = caller.shell("echo new >> deep/file; touch made; git status --short")
    assert (done.returncode, done.stdout) == (0, "?? deep/\n?? made\n"), done.stderr
    assert caller.changes() == {"deep/file": "modified", "made": "added"}


@pytest.mark.parametrize("owner", [f"{STRANGER}:{STRANGER}", f":{STRANGER}"])
def test_a_file_of_another_owner_can_be_changed_or_the_cause_is_named(caller, owner):
    give_away(caller.write("deep/foreign", "old", 0o666), owner)
    done = caller.shell("echo new >> deep/foreign")
    if done.returncode == 0:
        assert caller.changes() == {"deep/foreign": "modified"}
    else:
        assert "deep/foreign has another owner or group" in done.stderr


def test_an_input_of_another_owner_is_read_with_the_callers_rights(caller):
    caller.write("data/public", "1")
    caller.write("data/private", "2", 0o600)
    give_away(caller.workspace / "data")
    done = caller(
        "run", "--input", "data", "--", "cat", "/inputs/data/public", "/inputs/data/private"
    )
    assert done.stdout == ("12" if caller.is_root else "1"), done.stderr


def mount_below(caller):
    caller.write("plain", "1")
    caller.write("deep/mounted/underneath")
    script = f"""
        mount -t tmpfs -o mode=755 none deep/mounted
        printf 2 > deep/mounted/file; touch deep/mounted/.env deep/mounted/gone
        chown -R {caller.uid}:{caller.uid} deep/mounted
    """
    return own_mounts(caller, script)


def test_a_workspace_with_a_mount_below_it_is_seen_as_the_host_sees_it(caller):
    before = mount_below(caller)
    script = "cat plain; cd deep/mounted; cat file; rm gone; ls -A; echo new >> file"
    done = caller.shell(script, before=before)
    assert (done.returncode, done.stdout) == (0, "12file\n"), done.stderr
    assert caller.changes() == {"deep/mounted/file": "modified", "deep/mounted/gone": "deleted"}
    assert caller.host_shell("cat deep/mounted/{file,gone}", before=before) == "2"


def test_an_input_with_a_mount_below_it_is_seen_as_the_host_sees_it(caller):
    before = mount_below(caller)
    script = "cd /inputs/deep/mounted; ls -A; ! touch file"
    done = caller("run", "--input", "deep", "--", "sh", "-ec", script, before=before)
    assert (done.returncode, done.stdout) == (0, "file\ngone\n"), done.stderr
