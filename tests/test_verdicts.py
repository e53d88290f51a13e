"""Each change gets the verdict that its path, its type and its effect on the host call for."""

import pytest

TOKEN = "ghp" + "_" + "k3Jd9sLq2Zx8Vb4N" + "m7Rt5Yw1Pc6Hg0Fa3UeK"


def judged(caller, script, *flags):
    """Each listed path's verdict, followed by the kinds of its findings."""
    done = caller.shell(script, *flags)
    assert done.returncode == 0, done.stderr
    return {
        change["path"]: " ".join(
            [change["verdict"], *sorted({finding["kind"] for finding in change["findings"]})]
        )
        for change in caller.report()["changes"]
    }


def details(caller, path):
    (change,) = [change for change in caller.report()["changes"] if change["path"] == path]
    return "\n".join(finding["detail"] for finding in change["findings"])


def test_ordinary_work_passes(user):
    user.write("a.py", "old\n")
    names = ["a.py", "Makefile", "package.json", ".gitignore", "src/deep/b.rs", "näme.txt"]
    script = f"mkdir -p src/deep; for f in {' '.join(names)}; do echo new > $f; done; touch empty"
    assert judged(user, script) == dict.fromkeys([*names, "empty"], "pass")
    assert user.report()["changes"][0]["media_type"] == "text/plain"


def test_losing_content_is_reviewed(user):
    for name in ["gone", "emptied", "relinked", "folder/inner"]:
        user.write(name, "content")
    assert judged(user, "rm -r gone folder; : > emptied; ln -sf emptied relinked") == {
        "gone": "review deletion",
        "folder/inner": "review deletion",
        "emptied": "review emptied",
        "relinked": "review deletion",
    }


@pytest.mark.parametrize("effect, verdict", [("allow", "pass"), ("deny", "block")])
def test_the_policy_sets_the_verdict_of_each_risk(user, effect, verdict):
    user.write("gone", "content")
    risks = "".join(f'{risk} = "{effect}"\n' for risk in ["destructive", "trusted_file"])
    user.policy(f'version = 1\n[files]\nroots = ["{user.workspace}"]\n[risk]\n{risks}')
    assert judged(user, f"rm gone; echo a > .envrc; echo {TOKEN} > notes") == {
        "gone": f"{verdict} deletion",
        ".envrc": f"{verdict} trusted_file",
        "notes": f"{verdict} secret",
    }


def export_policy(caller, text):
    caller.policy(f'version = 1\n[files]\nroots = ["{caller.workspace}"]\n[export]\n{text}')


def test_the_policy_forbids_sizes_types_and_paths(user):
    export_policy(
        user,
        'max_file = "1KiB"\ndeny_types = ["image/*"]\n'
        'deny_paths = ["deploy/**"]\ntrusted_paths = ["*.tf"]',
    )
    script = r"""
        yes | head -c 1024 > fits; yes | head -c 1025 > large
        printf '\x89PNG\r\n\x1a\n\0\0\0\rIHDR' > picture
        mkdir -p a/Deploy b; echo a > a/Deploy/run; ln -s ../a b/deploy; echo a > main.tf
    """
    assert judged(user, script) == {
        "fits": "pass",
        "large": "block too_large",
        "picture": "block forbidden_type",
        "a/Deploy/run": "block forbidden_path",
        "b/deploy": "block forbidden_path",
        "main.tf": "review trusted_file",
    }


def test_more_files_than_the_policy_allows_are_all_reviewed(user):
    export_policy(user, "review_over_files = 2")
    assert judged(user, "mkdir d; touch d/a d/b") == {"d/a": "pass", "d/b": "pass"}
    assert judged(user, "touch a b c") == dict.fromkeys("abc", "review too_many_files")


def test_pipes_and_sockets_are_blocked(user):
    script = """mkfifo pipe; python3 -c 'import socket as s; s.socket(s.AF_UNIX).bind("socket")'"""
    assert judged(user, script) == dict.fromkeys(["pipe", "socket"], "block special_file")


def test_a_deceptive_name_is_reviewed(user):
    found = judged(user, r"touch $'a\e[2J' $'b\u202etxt.sh'; mkdir $'c\n'; touch $'c\n/d'")
    assert list(found.values()) == ["review deceptive_name"] * 3


def test_a_link_that_leads_out_is_blocked_however_it_gets_there(caller):
    caller.write("sub/file", "content")
    caller.host_shell("ln -s /usr hosts")
    script = """
        ln -s sub/file near; ln -s "$PWD/sub/file" whole; ln -s missing dangling; ln -s .. sub/top
        ln -s /etc/passwd absolute; ln -s ../.. sub/above; ln -s sub/top/.. chained
        ln -s hosts/bin borrowed; ln -s ping pong; ln -s pong ping; ln -s "$PWD-2" sibling
    """
    inside = ["near", "whole", "dangling"]
    outside = ["absolute", "sub/above", "chained", "borrowed", "ping", "pong", "sibling"]
    expected = dict.fromkeys(inside, "pass") | dict.fromkeys(outside, "block escaping_link")
    assert judged(caller, script) == expected | {"sub/top": "review escaping_link"}


def test_a_change_that_leads_a_host_link_out_is_blocked(user):
    user.host_shell("mkdir -p a/b c; ln -s a/b deep; ln -s ../deep/../.. c/up; ln -s new/.. side")
    assert judged(user, "ln -s a new") == {"new": "pass"}
    assert judged(user, "ln -s . new") == {"new": "block escaping_link"}
    assert "the link side" in details(user, "new")
    assert judged(user, "rm deep; mkdir deep") == {"deep": "block escaping_link"}


def test_files_that_the_host_obeys_are_reviewed_in_any_letter_case(user):
    names = """
        .envrc sub/.ENVRC .github/workflows/ci.yml .gitlab-ci.yml .vscode/tasks.json .husky/pre-push
        .pre-commit-config.yaml .claude/settings.json .mcp.json docs/agents.md CLAUDE.md .npmrc
        .gitattributes .gitmodules .devcontainer/devcontainer.json .cargo/config.toml .zshrc
        mise.toml nested/.git/config other/.Git
    """.split()
    script = f"for f in {' '.join(names)}; do mkdir -p $(dirname $f); echo a > $f; done"
    assert judged(user, script) == dict.fromkeys(names, "review trusted_file")
    assert "entering the folder" in details(user, ".envrc")


def test_choosing_a_trusted_folder_as_the_workspace_gains_nothing(user):
    for folder, name in [(".git/hooks", "pre-push"), (".cargo", "config.toml")]:
        top = user.write(f"{folder}/there").parent
        assert user("run", "-w", top, "--", "touch", name).returncode == 0
        assert [change["verdict"] for change in user.report()["changes"]] == ["review"]


def test_a_link_is_no_way_around_a_trusted_path(user):
    user.write(".git/config", "[core]\n\thooksPath = tools/hooks\n")
    user.write("docs/notes.md", "old")
    user.host_shell("mkdir .git/hooks; ln -s ../../check .git/hooks/pre-push")
    user.host_shell("ln -s docs/notes.md CLAUDE.md")
    script = """
        ln -s docs .cargo; ln -s .git/config settings; echo new > docs/notes.md; echo a > check
        mkdir -p tools/hooks; echo a > tools/hooks/pre-commit; echo a > tools/other
    """
    held = [".cargo", "settings", "docs/notes.md", "check", "tools/hooks/pre-commit"]
    expected = dict.fromkeys(held, "review trusted_file") | {"tools/other": "pass"}
    assert judged(user, script) == expected


def test_a_repository_laid_out_by_hand_is_reviewed(user):
    user.write("data/objects/a")
    user.write("data/refs/a")
    assert judged(user, "echo a > data/config") == {"data/config": "pass"}
    found = judged(user, "echo a > data/config; echo 'ref: refs/heads/a' > data/HEAD")
    assert found == dict.fromkeys(["data/config", "data/HEAD"], "review trusted_file")


def test_a_pipe_on_the_host_does_not_stall_inspection(user):
    user.host_shell("mkdir .git; mkfifo .git/config pipe")
    assert judged(user, "ln -s pipe link") == {"link": "pass"}
