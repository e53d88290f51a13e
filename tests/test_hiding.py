"""Hidden files: absent inside, and never shown as deleted."""

import pytest

SECRETS = [".env", ".env.local", ".env.production.local", ".netrc", ".pypirc", ".git-credentials"]


def visible(caller, *flags, top="."):
    done = caller.shell(f"cd {top}; find . ! -type d -printf '%P\\n'", *flags)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


def test_secret_files_are_absent_at_any_depth_and_their_examples_are_not(caller):
    hidden = [f"{folder}{name}" for folder in ["", "a/b/"] for name in SECRETS]
    shown = {".env.example", "a/.env.sample", ".env.template", ".envrc", "a/b/code.py"}
    for name in [*hidden, *shown]:
        caller.write(name, "canary")
    assert visible(caller) == shown
    assert caller.changes() == {}
    assert set(caller.report()["hidden"]) == {str(caller.workspace / name) for name in hidden}


def test_a_hidden_file_cannot_be_reached_by_name_or_link(caller):
    caller.write(".env", "canary")
    caller.write("plain", "control")
    caller.host_shell("ln -s .env link")
    done = caller.shell("cat plain .env link /workspace/.env || ln .env twin || mv .env moved")
    assert done.stdout == "control"
    assert caller.changes() == {}


def test_an_ignored_secret_is_hidden_and_one_in_an_ignored_folder_is_not(user):
    user.write(".gitignore", ".env\nnode_modules/\n")
    user.write(".env")
    user.write("node_modules/package/.env")
    assert visible(user) == {".gitignore", "node_modules/package/.env"}
    assert visible(user, "--hide", ".env") == {".gitignore"}


def test_a_python_environment_named_like_a_secret_is_shown(user):
    user.write(".env/pyvenv.cfg")
    assert visible(user) == {".env/pyvenv.cfg"}


@pytest.mark.parametrize(
    ("glob", "left"),
    [
        ("*.pem", {"keys/note"}),
        ("keys", {"a.pem"}),
        ("./keys/", {"a.pem"}),
        ("keys/**", {"a.pem"}),
        ("keys/*.pem", {"a.pem", "keys/note", "keys/deep/c.pem"}),
        ("{workspace}/a.pem", {"keys/b.pem", "keys/note", "keys/deep/c.pem"}),
    ],
)
def test_hide_adds_to_the_defaults(user, glob, left):
    for name in [".env", "a.pem", "keys/b.pem", "keys/note", "keys/deep/c.pem"]:
        user.write(name)
    assert visible(user, "--hide", glob.format(workspace=user.workspace)) == left


def test_a_pattern_holds_wherever_the_workspace_starts(user):
    user.write("keys/a.pem")
    user.write("keys/note")
    done = user("run", "-w", "keys", "--hide", "keys/*.pem", "--", "ls")
    assert done.stdout == "note\n"


def test_hiding_leaves_the_folders_above_as_they_are(caller):
    caller.write("a/b/.env")
    caller.host_shell("chmod 750 a; chmod 700 a/b; touch -d @1000000000 a/b a")
    script = "stat -c '%a %Y' a a/b"
    assert caller.shell(f"{script}; touch a/b/new").stdout == caller.host_shell(script)
    assert caller.changes() == {"a/b/new": "added"}


@pytest.mark.parametrize(
    ("script", "added"),
    [
        ("rm -r app", {}),
        ("rm -r app; mkdir app", {}),
        ("""perl -e 'rename "app", "new" or die $!'""", {"new/code": "added"}),
        ("mkdir a; mv app a/b; mv a new", {"new/b/code": "added"}),
    ],
    ids=["deleted", "remade", "renamed", "renamed-twice"],
)
def test_a_hidden_file_is_not_deleted_or_moved_with_its_parent(caller, script, added):
    caller.write("app/.env", "canary")
    caller.write("app/keys/key", "canary")
    caller.write("app/code")
    for step, flags in [(script, []), ("true", ["--from", "last"])]:
        done = caller.shell(f"{step}; grep -r canary . || true", "--hide", "keys", *flags)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        assert caller.changes() == {"app/code": "deleted"} | added


@pytest.mark.parametrize(
    ("script", "path"), [("echo new > app/.env", "app/.env"), ("rm -r app; touch app", "app")]
)
def test_what_would_replace_a_hidden_file_is_a_conflict(caller, script, path):
    caller.write("app/.env", "canary")
    assert caller.shell(script).returncode == 0
    [change] = caller.report()["changes"]
    assert (change["path"], change["findings"][0]["kind"]) == (path, "conflict")


def test_a_right_guess_at_a_hidden_file_is_reported_like_a_wrong_one(user):
    user.write(".env", "canary")
    for guess in ["canary", "wrong"]:
        assert user.shell(f"printf {guess} > .env").returncode == 0
        assert user.changes() == {".env": "added"}


def test_files_in_an_input_are_hidden_and_left_out_of_its_digest(caller):
    data = caller.folder / "data"
    digests = set()
    for secret in ["one", "two"]:
        for name in [".env", "deep/a.pem"]:
            caller.write(data / name, secret)
        caller.write(data / "deep/table")
        flags = ["--input", data, "--hide", "*.pem"]
        assert visible(caller, *flags, top="/inputs/data") == {"deep/table"}
        digests |= {it["digest"] for it in caller.report()["mounts"] if it["mode"] == "ro"}
    assert len(digests) == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["--input", ".env"],
        ["--input", "link"],
        ["--input", "keys/deep/key", "--hide", "keys"],
        ["-w", "keys", "--hide", "keys"],
        ["-w", "keys/deep", "--hide", "keys"],
    ],
    ids=" ".join,
)
def test_a_mount_that_is_hidden_or_lies_in_something_hidden_is_denied(user, flags):
    user.write(".env")
    user.write("keys/deep/key")
    user.host_shell("ln -s .env link")
    done = user("run", *flags, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (123, "")
    assert "hidden" in done.stderr


def test_a_toolchain_is_no_way_to_a_hidden_file_of_the_workspace(user):
    user.write("tools/.env", "canary")
    user.write("tools/plain", "control")
    assert user.shell("cat tools/plain tools/.env", "--toolchain", "tools").stdout == "control"


def test_a_policy_adds_patterns_and_can_turn_the_defaults_off(user):
    for name in [".env", "a.pem", "b.key", "code"]:
        user.write(name)
    policy = 'version = 1\n[files]\nroots = ["project"]\nhide = ["*.pem"]\n'
    user.policy(policy)
    assert visible(user, "--hide", "*.key") == {"code"}
    user.policy(policy + "hide_defaults = false")
    assert visible(user) == {".env", "b.key", "code"}


def test_a_folder_that_cannot_be_searched_for_secrets_gives_none_away(caller):
    caller.write("closed/.env", "canary")
    caller.write("plain", "control")
    caller.host_shell("chmod 100 closed")
    assert caller.shell("cat plain closed/.env").stdout == "control"


def test_a_host_file_that_is_hidden_now_does_not_come_back_through_from(user):
    user.write("key.pem", "canary")
    user.write("plain", "control")
    assert user.shell("chmod 600 key.pem plain").returncode == 0
    done = user.shell("cat plain key.pem", "--from", "last", "--hide", "*.pem")
    assert done.stdout == "control"
