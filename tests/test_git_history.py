"""Changes to `.git` are one item, and history carries no held file past the gate."""

import pytest

TOKEN = "ghp" + "_" + "k3Jd9sLq2Zx8Vb4N" + "m7Rt5Yw1Pc6Hg0Fa3UeK"
SETUP = """
    git init -q -b main {}; git config user.name A; git config user.email a@example.com
    git config maintenance.auto false
    mkdir -p src/deep .github; seq 2000 > src/deep/long; echo ci > .github/ci.yml; echo one > a
    git add .; git commit -qm first; echo two >> a; echo 0 >> src/deep/long; git commit -qam second
"""
EDIT = "echo three >> a; echo more >> src/deep/long; git commit -qam third"
HEAD_FILE = '".git/objects/$(git rev-parse HEAD:a | sed s,..,\\&/,)"'


@pytest.fixture
def project(user):
    user.host_shell(SETUP.format(""))
    return user


class Item:
    """The one listed change at or below `.git`, after a script has run."""

    def __init__(self, caller, script):
        done = caller.shell(script)
        assert done.returncode == 0, done.stderr
        changes = caller.report()["changes"]
        (item,) = [change for change in changes if change["path"].split("/")[0] == ".git"]
        assert item["path"] == ".git"
        self.kind, self.verdict, self.findings = item["kind"], item["verdict"], item["findings"]
        self.held = {it["kind"] for it in self.findings if it["verdict"] != "pass"}

    def says(self, kind):
        return "\n".join(it["detail"] for it in self.findings if it["kind"] == kind)


def committed_and_removed(script):
    """Leaves what the script makes in history only."""
    return f"{script}; git add -A; git commit -qm add; git revert --no-edit HEAD"


@pytest.mark.parametrize(
    "init, then",
    [
        ("", "true"),
        ("", "git gc -q"),
        ("", "git -c repack.useDeltaBaseOffset=false repack -qad"),
        ("", "git update-index --index-version 4"),
        ("--object-format=sha256", "git gc -q"),
    ],
)
def test_an_ordinary_commit_passes_and_names_its_ref(user, init, then):
    old = user.host_shell(f"{SETUP.format(init)}{then}; git rev-parse HEAD").strip()
    item = Item(user, EDIT)
    assert (item.kind, item.verdict) == ("modified", "pass"), item.findings
    assert f"refs/heads/main: moved from {old} to " in item.says("ref_moved")


@pytest.mark.parametrize(
    "script",
    [
        f"git switch -qc topic; {EDIT}; git tag -am note v1",
        f"git switch -qc topic; {EDIT}; git switch -q main; git merge -q --no-ff -m merge topic",
        f"{EDIT}; git gc -q",
        "echo b > b; git add b; git write-tree; echo c > c; git add -N c",
        "echo x >> a; git stash -q; echo y >> a; git stash -q",
        "git switch -q --detach HEAD~",
    ],
)
def test_everyday_git_passes(project, script):
    project.host_shell("git repack -qad; echo z >> a; git stash -q")
    item = Item(project, script)
    assert item.verdict == "pass", item.findings


def test_a_refresh_of_the_index_is_no_change(project):
    script = "cp .git/index /tmp/i; touch -d 2001-01-01 a; git status -s; ! cmp .git/index /tmp/i"
    assert project.shell(f"touch .git/HEAD.lock; {script}").returncode == 0
    assert project.changes() == {}


@pytest.mark.parametrize("then", ["true", "git gc -q"])
def test_a_secret_that_was_committed_and_removed_is_found(project, then):
    item = Item(project, committed_and_removed(f"echo {TOKEN} >> src/deep/long") + f"; {then}")
    assert item.held == {"secret"}
    assert item.says("secret").startswith("commit ")
    assert ", src/deep/long: " in item.says("secret")
    assert TOKEN not in item.says("secret")
    assert project.changes() == {".git": "modified"}


@pytest.mark.parametrize(
    "script, verdict, kind",
    [
        ("cp a .envrc", "review", "trusted_file"),
        ("cp /usr/bin/true tool", "review", "executable"),
        (": > a", "review", "emptied"),
        ("git rm -q a", "review", "deletion"),
        ("ln -s /etc/passwd link", "block", "escaping_link"),
        ("ln -s .. src/top; ln -s src/top/.. link", "block", "escaping_link"),
        ("mkdir -p x/{objects,refs}; touch x/{HEAD,objects/a,refs/a}", "review", "trusted_file"),
    ],
)
def test_a_file_in_a_commit_is_judged_like_any_other(project, script, verdict, kind):
    item = Item(project, committed_and_removed(script))
    assert item.verdict == verdict and kind in item.held, item.findings


def test_the_policy_reaches_into_history(project):
    project.policy(
        f'version = 1\n[files]\nroots = ["{project.workspace}"]\n'
        '[export]\nmax_file = "64KiB"\ndeny_paths = ["deploy/**"]'
    )
    script = "mkdir deploy; cp a deploy; yes | head -c 70000 > large"
    assert Item(project, committed_and_removed(script)).held >= {"forbidden_path", "too_large"}


def test_a_blob_of_the_hosts_staged_at_a_trusted_path_is_reviewed(project):
    item = Item(project, "git update-index --add --cacheinfo 100644,$(git rev-parse @:a),.envrc")
    assert item.says("trusted_file").startswith("the index, .envrc: ")


@pytest.mark.parametrize(
    "script", [f"echo {TOKEN} | git hash-object -w --stdin", f"git tag -am {TOKEN} v1"]
)
def test_an_object_with_no_path_is_scanned(project, script):
    assert Item(project, script).held == {"secret"}


def test_a_merge_cannot_bring_back_an_old_file_unseen(project):
    project.host_shell("echo a > .envrc; git add .; git commit -qm a; git revert --no-edit @")
    item = Item(project, "git update-ref HEAD $(git commit-tree -p @~ -p @ -m merge @~^{tree})")
    assert item.held == {"trusted_file"}


@pytest.mark.parametrize(
    "host, tip",
    [
        ("git revert --no-edit @", "$(git commit-tree -p @~ -p @ -m merge @~^{tree})"),
        ("git reset -q --hard @~", "HEAD@{1}"),
        ("git reset -q --hard @~", "$(git commit-tree -p HEAD@{1} -m more HEAD@{1}^{tree})"),
    ],
)
def test_a_new_branch_cannot_bring_back_an_old_file_unseen(project, host, tip):
    project.host_shell(f"echo a > .envrc; git add .; git commit -qm a; {host}")
    assert Item(project, f"git branch feature {tip}").held == {"trusted_file"}


@pytest.mark.parametrize("then", ["true", "git gc -q"])
def test_a_branch_from_any_of_the_hosts_commits_passes(project, then):
    project.host_shell(
        "git switch -qc dev; echo a > .envrc; git add .; git commit -qm a;"
        f"git commit -qm b --allow-empty; git switch -q main; {then}"
    )
    script = "git branch old @~; git branch new $(git commit-tree -p dev~ -m a dev~^{tree})"
    assert Item(project, script).held == set()


def test_files_that_change_only_in_history_count_toward_too_many(project):
    project.policy(
        f'version = 1\n[files]\nroots = ["{project.workspace}"]\n[export]\nreview_over_files = 4'
    )
    commit = "for n in $(seq {}); do echo $n > f$n; done; git add .; git commit -qm many"
    assert Item(project, commit.format(3)).held == set()
    assert Item(project, commit.format(5)).held == {"too_many_files"}
    assert project("apply", "last", ".git").returncode == 122


def test_wiping_the_logs_is_reviewed_and_their_expiry_is_not(project):
    assert Item(project, "git reflog expire --expire=now --all").held == {"rewritten_history"}
    old = "GIT_COMMITTER_DATE='2001-01-01 00:00 +0000' git commit -qm old --allow-empty"
    project.host_shell(f"{old}; {EDIT}")
    assert Item(project, "git gc -q; ! grep -q 'commit: old' .git/logs/HEAD").held == set()


def test_a_commit_names_the_files_that_the_working_tree_does_not_show(project):
    assert "working tree" not in Item(project, EDIT).says("ref_moved")
    item = Item(project, f"{EDIT}; git show HEAD~:a > a")
    assert item.verdict == "pass"
    named = "refs/heads/main: committed otherwise than in the working tree: a"
    assert named in item.says("ref_moved").splitlines()


@pytest.mark.parametrize(
    "script",
    [
        "git config core.pager less",
        "echo true > .git/hooks/pre-commit",
        "echo ../other > .git/objects/info/alternates",
        "echo '* filter=a' > .git/info/attributes",
        "mkdir .git/rebase-merge; echo 'exec true' > .git/rebase-merge/git-rebase-todo",
        "git replace @~:a @:a; git pack-refs --all",
        "git update-index --assume-unchanged a",
        "git update-index --add --cacheinfo 160000,$(git rev-parse @),module",
        "ln -s ../../a .git/logs/link",
        "chmod 777 .git/hooks",
        "chmod 600 .git/hooks",
        "rm .git/info/exclude; mkdir .git/info/exclude",
        "touch .git/unheard-of",
    ],
)
def test_what_is_not_plain_history_is_reviewed(project, script):
    assert Item(project, script).held == {"trusted_file"}


@pytest.mark.parametrize(
    "script",
    [
        "git commit -q --amend -m other",
        "git reset -q --soft HEAD~",
        "git branch -qD packed",
        "git stash drop -q stash@{1}",
        f"rm -f {HEAD_FILE}",
        "rm -f .git/objects/pack/*",
    ],
)
def test_rewritten_history_is_reviewed(project, script):
    stashes = "for n in 1 2; do echo $n >> a; git stash -q; done"
    project.host_shell(f"git branch packed; git gc -q; {EDIT}; {stashes}")
    assert Item(project, script).held == {"rewritten_history"}


def test_an_object_of_the_hosts_cannot_be_given_other_bytes(project):
    other = HEAD_FILE.replace("HEAD:a", "HEAD~:a")
    item = Item(project, f"cp -f {other} {HEAD_FILE}")
    assert item.held == {"rewritten_history", "unreadable_history"}
    assert "does not hash to its name" in item.says("unreadable_history")


@pytest.mark.parametrize(
    "script",
    [
        f"{EDIT}; chmod +w {HEAD_FILE}; echo more >> {HEAD_FILE}",
        f"{EDIT}; rm -f {HEAD_FILE}",
        f"{EDIT}; git repack -q; rm -f .git/objects/pack/*.idx",
        f"{EDIT}; git repack -q; cd .git/objects/pack; chmod +w *; truncate -s -30 *.pack",
        "truncate -s 100 .git/index",
        "echo nonsense > .git/refs/heads/topic",
    ],
)
def test_history_that_cannot_be_read_is_reviewed(project, script):
    assert Item(project, script).held == {"unreadable_history"}


def test_an_index_cannot_cache_a_tree_other_than_its_own(project):
    swap = """
import sys
own, other = map(bytes.fromhex, sys.argv[1:])
index = open(".git/index", "rb").read()
assert own in index
open(".git/index", "wb").write(index.replace(own, other))
"""
    item = Item(project, f"{EDIT}; python3 -c '{swap}' $(git rev-parse @:src @:.github)")
    assert "a tree that it caches" in item.says("unreadable_history")


def test_a_new_and_a_deleted_repository_are_one_item_each(user):
    item = Item(user, SETUP.format(""))
    assert (item.kind, item.held) == ("added", {"trusted_file"})
    user.host_shell(SETUP.format(""))
    item = Item(user, "rm -rf .git")
    assert item.kind == "deleted" and "rewritten_history" in item.held


def test_a_file_in_place_of_the_repository_is_reviewed(project):
    item = Item(project, "mv .git /tmp; echo 'gitdir: elsewhere' > .git")
    assert item.held >= {"trusted_file", "rewritten_history"}


def test_a_released_commit_is_sound(project):
    assert Item(project, f"{EDIT}; git gc -q").verdict == "pass"
    done = project("apply", "last")
    assert done.returncode == 0, done.stderr
    assert (
        project.host_shell("git fsck --strict; git status -s; git log -1 --format=%s") == "third\n"
    )
