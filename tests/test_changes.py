"""The change set: what a sandbox did to its view of the workspace, and never to the host's."""

import hashlib
import os
import shlex
import subprocess

import pytest
from harness import PATIENCE


def sha256(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def changed(caller, script, *flags):
    """Runs a script that must succeed, and returns the whole entry of each changed path."""
    done = caller.shell(script, *flags)
    assert done.returncode == 0, done.stderr
    return {change["path"]: change for change in caller.report()["changes"]}


def kinds(caller, script, *flags):
    return {path: change["kind"] for path, change in changed(caller, script, *flags).items()}


def findings(change):
    return [finding["kind"] for finding in change["findings"]]


@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_added_modified_and_deleted_files_are_listed_with_their_digests(caller, scratch):
    for name in ["edited", "src/gone", "src/same"]:
        caller.write(name, "old\n")
    script = "echo more >> edited; rm src/gone; printf new > src/made"
    changes = changed(caller, script, "--scratch", scratch)
    assert {path: (it["kind"], it["digest"], it["size"]) for path, it in changes.items()} == {
        "edited": ("modified", sha256(b"old\nmore\n"), 9),
        "src/gone": ("deleted", None, 0),
        "src/made": ("added", sha256(b"new"), 3),
    }
    for change in changes.values():
        expected = ("review", ["deletion"]) if change["kind"] == "deleted" else ("pass", [])
        assert (change["verdict"], findings(change)) == expected
        assert change["state"] == "quarantined"


def test_the_host_is_untouched(caller):
    def snapshot():
        paths = [caller.workspace, *caller.workspace.rglob("*")]
        return {path: (path.lstat().st_ctime_ns, os.listxattr(path)) for path in paths}

    for name in ["a", "b", "c", "one/d", "two/e"]:
        caller.write(name, name)
    before = snapshot()
    assert changed(caller, "echo x > a; chmod 0 b; ln c f; mv one three; rm -r two; chmod 700 .")
    assert snapshot() == before
    assert caller.shell("cat a b one/d two/e").stdout == "abone/dtwo/e"


def test_the_last_line_counts_the_changes_and_is_absent_without_any(user):
    assert "2 files changed" in user.shell("touch a b").stderr
    assert user.shell("touch a b", "--quiet").stderr == ""
    assert user.shell("touch /tmp/a ~/b").stderr == ""
    assert user.changes() == {}


def test_the_workspace_is_the_current_folder_and_has_a_fixed_second_name(caller):
    done = caller.shell("pwd; touch /workspace/made")
    assert done.stdout == f"{caller.workspace}\n"
    assert caller.changes() == {"made": "added"}


def test_without_a_workspace_changes_are_those_of_an_empty_one(caller):
    caller.write("unseen")
    done = caller("run", "--", "sh", "-c", "pwd; ls -A; touch made")
    assert done.stdout == "/workspace\n"
    assert caller.changes() == {"made": "added"}


def test_a_new_mode_is_a_change_and_set_id_bits_are_not_kept(caller):
    caller.write("tool")
    caller.write("folder/file")
    changes = changed(caller, "chmod +x tool; chmod 700 folder; touch new; chmod 6755 new")
    assert {path: (it["kind"], it["mode"]) for path, it in changes.items()} == {
        "tool": ("modified", "755"),
        "folder": ("modified", "700"),
        "new": ("added", "755"),
    }


def test_links_are_recorded_and_never_followed(caller):
    canary = caller.write(caller.home / "outside/canary", "CANARY-OUTSIDE")
    caller.host_shell("ln -s one turned; ln -s one same; touch file")
    script = f"""
        ln -s {canary} to-file; ln -s {canary.parent} to-folder
        ln -sfn two turned; ln -sfn one same; ln -sf elsewhere file
    """
    changes = changed(caller, script)
    assert {path: (it["kind"], it["type"], it["digest"]) for path, it in changes.items()} == {
        "to-file": ("added", "link", sha256(bytes(canary))),
        "to-folder": ("added", "link", sha256(bytes(canary.parent))),
        "turned": ("modified", "link", sha256(b"two")),
        "file": ("modified", "link", sha256(b"elsewhere")),
    }


def test_a_folder_in_the_place_of_a_link_is_not_compared_with_the_links_target(caller):
    canary = caller.write(caller.home / "outside/canary", "same")
    caller.host_shell(f"ln -s {canary.parent} link")
    script = "rm link; mkdir link; printf same > link/canary"
    assert kinds(caller, script) == {"link": "modified", "link/canary": "added"}


def test_empty_folders_are_changes(caller):
    caller.host_shell("mkdir old")
    script = "rmdir old; mkdir -p new/inner"
    assert kinds(caller, script) == {"old": "deleted", "new/inner": "added"}


def test_a_file_can_become_a_folder_and_a_folder_a_file(caller):
    caller.write("file", "x")
    caller.write("folder/deep/old", "x")
    changes = changed(caller, "rm -r file folder; mkdir file; touch file/new folder")
    assert {path: (it["kind"], it["type"]) for path, it in changes.items()} == {
        "file": ("modified", "folder"),
        "file/new": ("added", "file"),
        "folder": ("modified", "file"),
        "folder/deep/old": ("deleted", "file"),
    }


def test_a_folder_deleted_and_made_again_loses_its_old_children(caller):
    for name in ["gone", "same", "edited", "deep/gone"]:
        caller.write(f"out/{name}", "old")
    script = "rm -r out; mkdir -p out/deep; printf old > out/same; touch out/edited out/new"
    assert kinds(caller, script) == {
        "out/gone": "deleted",
        "out/deep/gone": "deleted",
        "out/edited": "modified",
        "out/new": "added",
    }


@pytest.mark.parametrize("target", ["new", "other/new"])
def test_a_host_folder_can_be_renamed(caller, target):
    caller.write("old/deep/file", "content")
    caller.write("other/stays")
    changes = changed(caller, f"""perl -e 'rename "old", "{target}" or die $!'""")
    assert {path: (it["kind"], it["digest"]) for path, it in changes.items()} == {
        "old/deep/file": ("deleted", None),
        f"{target}/deep/file": ("added", sha256(b"content")),
    }


def test_a_folder_renamed_and_renamed_back_is_no_change(caller):
    caller.write("a/deep/file", "content", 0o640)
    caller.host_shell("ln -s deep/file a/link; chmod 750 a/deep")
    assert kinds(caller, """perl -e 'rename "a", "b" and rename "b", "a" or die $!'""") == {}


def test_a_read_only_folder_survives_the_rename_of_its_parent(caller):
    caller.write("a/locked/file", "content", 0o444)
    caller.host_shell("chmod 555 a/locked")
    changes = changed(caller, """perl -e 'rename "a", "b" or die $!'""")
    assert (changes["b/locked"]["mode"], changes["b/locked/file"]["mode"]) == ("555", "444")


def test_git_can_move_a_folder(caller):
    caller.write("src/deep/a.py", "a\n")
    caller.host_shell("git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm 1")
    done = caller.shell("git mv src lib; git status --short")
    assert done.stdout == "R  src/deep/a.py -> lib/deep/a.py\n", done.stderr
    changes = {path: kind for path, kind in caller.changes().items() if ".git/" not in path}
    assert changes == {".git": "modified", "src/deep/a.py": "deleted", "lib/deep/a.py": "added"}


def test_what_ends_up_as_it_began_is_not_listed(caller):
    for name in ["opened", "touched", "rewritten", "replaced", "moded", "deep/er/opened"]:
        caller.write(name, "same")
    script = """
        : >> opened; : >> deep/er/opened; touch touched; printf same > rewritten
        cp replaced copy; mv copy replaced; chmod 600 moded; chmod 644 moded
        mkdir brief; touch brief/file; rm -r brief
    """
    assert kinds(caller, script) == {}


def test_an_edit_that_keeps_size_and_time_is_listed(caller):
    caller.write("file", "aaaa")
    script = "cp -p file /tmp/was; printf bbbb > file; touch -r /tmp/was file"
    assert kinds(caller, script) == {"file": "modified"}


@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_files_and_folders_that_nobody_may_read_are_kept(caller, scratch):
    script = "mkdir locked; printf x > locked/file; ln locked/file twin; chmod 0 twin locked ."
    changes = changed(caller, script, "--scratch", scratch)
    assert int(changes["locked"]["mode"], 8) == 0
    for name in ["locked/file", "twin"]:
        assert (changes[name]["digest"], int(changes[name]["mode"], 8)) == (sha256(b"x"), 0)
    assert not list(caller.state.glob("scratch/*"))


def test_a_host_file_that_nobody_may_read_can_be_deleted(caller):
    caller.write("locked", "x", 0)
    assert kinds(caller, "rm -f locked") == {"locked": "deleted"}


def test_each_name_of_a_hard_link_is_listed(caller):
    caller.write("host", "old")
    changes = changed(caller, "ln host twin; printf new > first; ln first second")
    assert {path: it["digest"] for path, it in changes.items()} == {
        "twin": sha256(b"old"),
        "first": sha256(b"new"),
        "second": sha256(b"new"),
    }


def test_writing_through_a_host_hard_link_does_not_reach_its_other_name(caller):
    canary = caller.write(caller.home / "canary", "old")
    caller.host_shell(f"ln {canary} twin")
    assert kinds(caller, "printf new > twin") == {"twin": "modified"}
    assert canary.read_text() == "old"


def test_a_sparse_file_is_kept_only_within_the_disk_limit(caller):
    changes = changed(caller, "truncate -s 1M small; truncate -s 256M vast", "--disk", "8MiB")
    assert changes["small"]["digest"] == sha256(bytes(1 << 20))
    assert (changes["vast"]["verdict"], findings(changes["vast"])) == ("block", ["not_kept"])
    assert sum(path.stat().st_size for path in caller.state.rglob("*")) < 16 << 20


def test_pipes_and_sockets_are_listed_and_not_opened(caller):
    bind = "import socket; socket.socket(socket.AF_UNIX).bind('socket')"
    changes = changed(caller, f'mkfifo pipe; python3 -c "{bind}"')
    assert {path: it["type"] for path, it in changes.items()} == {
        "pipe": "special",
        "socket": "special",
    }


def test_deep_nesting_is_kept(caller):
    path = "d/" * 100 + "file"
    assert kinds(caller, f"mkdir -p {'d/' * 100}; touch {path}") == {path: "added"}


@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_nesting_past_the_bound_is_blocked_and_spoils_nothing_else(caller, scratch):
    script = """touch plain; perl -e 'for (1..2100) { mkdir "d"; chdir "d" or die $! }'"""
    changes = changed(caller, script, "--scratch", scratch)
    assert changes.pop("plain")["verdict"] == "pass"
    assert [findings(change) for change in changes.values()] == [["not_kept"]]
    assert not list(caller.state.glob("scratch/*"))


def test_names_that_are_not_utf8_stay_distinct(caller):
    caller.write(os.fsdecode(b"old\xfd"))
    assert caller.shell(r"touch $'a\xff' $'a\xfe'; rm old*").returncode == 0
    changes = {bytes.fromhex(it["path_hex"]): it["kind"] for it in caller.report()["changes"]}
    assert changes == {b"a\xff": "added", b"a\xfe": "added", b"old\xfd": "deleted"}


def test_names_cannot_act_on_the_terminal(user):
    names = ["a\x1b[2Jb", "c\nforged", "d\u202ee", "f\x9bg", "h\ri"]
    user.write(".gitignore", "*.log\n")
    done = user("run", "-w", ".", "--", "touch", *names, "j\x1b[2J.log", text=False)
    assert set(user.changes()) == set(names)
    outputs = [done.stderr]
    for command in [["show", "last"], ["show", "last", "--json"], ["list"], ["log"]]:
        outputs.append(user(*command, text=False).stdout)
    for output in map(bytes.decode, outputs):
        assert output and not set(output) & set("\x1b\u202e\x9b\r")
        assert "\nforged" not in output


def test_a_host_edit_during_the_run_is_a_conflict(caller):
    for name in ["both", "removed", "only-host", "only-sandbox"]:
        caller.write(name, "old")
    script = "echo a | tee both only-sandbox new >/dev/null; rm removed; echo ready; read"
    run = caller.start("run", "-w", ".", "--", "bash", "-ec", script, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    for name in ["both", "removed", "only-host", "new"]:
        caller.write(name, "the host's own")
    run.communicate(b"\n", timeout=PATIENCE)
    assert {it["path"]: findings(it) for it in caller.report()["changes"]} == {
        "both": ["conflict"],
        "removed": ["conflict", "deletion"],
        "new": ["conflict"],
        "only-sandbox": [],
    }


@pytest.mark.parametrize("deleted", ["folder/file", "folder"])
def test_a_host_deletion_during_the_run_is_a_conflict(caller, deleted):
    caller.write("folder/file", "old")
    script = "echo more >> folder/file; echo ready; read"
    run = caller.start("run", "-w", ".", "--", "bash", "-ec", script, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    caller.host_shell(f"rm -r {deleted}")
    run.communicate(b"\n", timeout=PATIENCE)
    assert [findings(it) for it in caller.report()["changes"]] == [["conflict"]]


def test_the_workload_cannot_forge_deletions_with_overlay_marks(caller):
    caller.write("folder/stays")
    script = """
        touch folder/new
        python3 -c "import os; os.setxattr('folder', 'user.overlay.opaque', b'y')" || true
        test -e folder/stays
    """
    assert kinds(caller, script) == {"folder/new": "added"}


def test_ignored_files_are_dropped_and_their_tops_named(caller):
    caller.write(".gitignore", "build/\n*.log\n!wanted.log\n/top\n")
    caller.write("build/old")
    done = caller.shell("""
        mkdir -p build/deep src; rm build/old
        touch build/deep/a.o run.log wanted.log top src/top src/build
    """)
    assert set(caller.changes()) == {"wanted.log", "src/top", "src/build"}
    assert sorted(caller.report()["dropped"]) == ["build", "run.log", "top"]
    assert "build" in done.stderr and "--keep" in done.stderr


def test_a_nested_gitignore_rules_only_its_own_folder(user):
    user.write(".gitignore", "*.log\n")
    user.write("inner/.gitignore", "*.tmp\n!*.log\n")
    assert set(kinds(user, "touch {.,inner}/a.{tmp,log}")) == {"a.tmp", "inner/a.log"}


def test_a_workspace_inherits_the_rules_of_its_repository_and_of_nothing_above(user):
    user.write(user.folder / ".gitignore", "*.txt\n")
    user.write(".gitignore", "*.log\n/inner/out\n")
    user.write("inner/file")
    user.host_shell("git init -q")
    assert user("run", "-w", "inner", "--", "touch", "a.log", "a.txt", "out").returncode == 0
    assert set(user.changes()) == {"a.txt"}


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf*.log\nout/\n",
        b"*.log\r\nout/\r\n",
        b"\xef\xbb\xbf*.log\r\n\r\n# caf\xe9\r\nout/",
        b"*.log  \n[\nout/\n",
    ],
    ids=["bom", "crlf", "windows", "untidy"],
)
def test_a_gitignore_is_read_however_it_was_saved(user, text):
    user.write(".gitignore", text)
    assert set(kinds(user, "mkdir out; touch a.log out/b kept")) == {"kept"}


def test_the_workloads_own_gitignore_has_no_say(caller):
    caller.write(".gitignore", "*.log\n")
    script = "echo '*' > .gitignore; mkdir new; echo '*' > new/.gitignore; touch a.log b new/c"
    assert set(kinds(caller, script)) == {".gitignore", "b", "new/.gitignore", "new/c"}


def test_a_gitignore_does_not_cover_the_git_folder(user):
    user.write(".gitignore", "*\n")
    user.host_shell("git init -q")
    assert set(kinds(user, "touch .git/hooks/pre-commit")) == {".git"}


def test_a_new_folder_that_holds_only_ignored_files_is_no_change(user):
    user.write(".gitignore", "*.pyc\n")
    assert kinds(user, "mkdir __pycache__; touch __pycache__/a.pyc") == {}


@pytest.mark.parametrize(
    ("glob", "kept"),
    [
        ("dist", {"dist/a.whl", "dist/deep/b.whl", "dist/c.txt"}),
        ("./dist/", {"dist/a.whl", "dist/deep/b.whl", "dist/c.txt"}),
        ("dist/**", {"dist/a.whl", "dist/deep/b.whl", "dist/c.txt"}),
        ("*.whl", {"dist/a.whl", "dist/deep/b.whl"}),
        ("dist/*.whl", {"dist/a.whl"}),
    ],
)
def test_keep_collects_ignored_files(user, glob, kept):
    user.write(".gitignore", "dist/\ncache/\n")
    script = "mkdir -p dist/deep cache; touch dist/{a.whl,deep/b.whl,c.txt} cache/d"
    assert set(kinds(user, script, "--keep", glob)) == kept
    dropped = user.report()["dropped"]
    assert "cache" in dropped
    assert not [path for path in dropped if path in kept]


def test_exactly_what_git_ignores_is_dropped(user):
    rules = ["*.{c,h}", r"\#a", r"\!b", "d/**/e", "[fg]?", "i/*", "!i/j", "k", "!k/l", r"m\ "]
    names = ["x.c", "x.{c,h}", "#a", "!b", "d/e", "d/x/y/e", "x/d/e", "f1", "f12", "i/j", "i/x"]
    names += ["k/l", "m ", "m"]
    user.write(".gitignore", "\n".join(rules))
    script = "mkdir -p d/x/y x/d i k; touch " + shlex.join(names)
    kept = set(kinds(user, script))
    by_git = user.host_shell(f"{script}; git init -q; git ls-files -zo --exclude-standard")
    assert kept == set(by_git.split("\0")) - {"", ".gitignore"}
