"""What the host's links and git configuration make trusted is held, whichever root is chosen."""

import pytest
from test_verdicts import judged

HELD = "review trusted_file"


def written(caller, top, *names):
    """The verdicts after writing these files in a sandbox whose workspace is `top`."""
    script = f"for f in {' '.join(names)}; do mkdir -p $(dirname $f); echo a >> $f; done"
    done = caller("run", "-w", caller.workspace / top, "--", "bash", "-ec", script)
    assert done.returncode == 0, done.stderr
    return {change["path"]: change["verdict"] for change in caller.report()["changes"]}


HOSTS = [
    ("rm -rf .git/hooks; ln -s ../t/hooks .git/hooks", "hooks/pre-commit"),
    ("rm -rf .git/hooks; ln -s ../h .git/hooks; mkdir h; ln -s ../t/run h/pre-push", "run"),
    ("mv .git/config t/settings; ln -s ../t/settings .git/config", "settings"),
    ("git config core.hooksPath 't/ho#oks'", "ho#oks/pre-commit"),
    ("git config core.hooksPath t/hooks; mkdir t/hooks; ln -s ../run t/hooks/pre-push", "run"),
    ("git config core.hooksPath .; ln -s t/run pre-push", "run"),
    ("git config include.path ../t/shared.cfg", "shared.cfg"),
    ("git config includeIf.onbranch:x.path ../a; git config -f a include.path t/b", "b"),
    ("git config include.path ../a; git config -f a core.hooksPath t/hooks", "hooks/pre-push"),
    ("git config filter.x.clean 'sh t/clean.sh %f'", "clean.sh"),
    ("ln -s t/ai.md CLAUDE.md", "ai.md"),
    ("mkdir .claude; ln -s ../t/s.json .claude/settings.json", "s.json"),
    ("mkdir -p .claude/skills; ln -s ../../t/skill .claude/skills/one", "skill/SKILL.md"),
    ("ln -s t .cargo", "config.toml"),
    ("ln -s ai.md t/AGENTS.md", "ai.md"),
    ("git init -q t; git -C t config core.hooksPath hooks", "hooks/pre-commit"),
    (
        "git init -q --separate-git-dir store t; git -C t config core.hooksPath hooks",
        "hooks/pre-commit",
    ),
]


@pytest.mark.parametrize("host, name", HOSTS)
def test_what_the_host_points_at_is_reviewed_from_any_root(user, host, name):
    user.host_shell(f"git init -q; mkdir t; {host}")
    assert written(user, "t", name, "other") == {name: "review", "other": "pass"}
    found = written(user, ".", f"t/{name}", "t/other")
    assert found == {f"t/{name}": "review", "t/other": "pass"}


def test_a_link_on_the_way_to_a_trusted_file_is_trusted(user):
    user.host_shell("touch a b; ln -s a middle; ln -s middle CLAUDE.md")
    assert judged(user, "ln -sf b middle") == {"middle": HELD}


def test_a_configuration_that_includes_itself_holds_nothing_else(user):
    user.write(".git/config", "[include]\npath = ../.git/config\n")
    assert judged(user, "touch a") == {"a": "pass"}


def test_a_configuration_too_large_to_read_holds_its_checkout(user):
    user.write("sub/.git/config", "# filler\n" * 120_000)
    assert judged(user, "touch a sub/a") == {"a": "pass", "sub/a": HELD}


def test_an_agents_worktree_is_an_ordinary_checkout(user):
    top = ".claude/worktrees/topic"
    user.host_shell(
        "git init -q; git -c user.name=A -c user.email=a@example.com commit -qm a --allow-empty;"
        f"git worktree add -q {top}; mkdir {top}/src; git config core.hooksPath hooks"
    )
    held = [".claude/settings.json", "hooks/pre-push"]
    assert written(user, top, "a", *held) == {"a": "pass"} | dict.fromkeys(held, "review")
    assert written(user, f"{top}/src", "a") == {"a": "pass"}
    assert written(user, ".claude/worktrees", "a") == {"a": "review"}


def test_a_link_that_would_show_a_hidden_file_is_reviewed(user):
    for name in [".env", ".env.example", "py/.env/pyvenv.cfg", "public/index", "keys"]:
        user.write(name, "a")
    user.host_shell("ln -s keys .env.local")
    script = """
        cd public; ln -s ../.env one; ln -s ../.env.local two; ln -s .. all; ln -s . here
        ln -s ../.env.example sample; ln -s ../py/.env venv; ln -s ../.env .env
    """
    held = [f"public/{name}" for name in ["one", "two", "all", "here", ".env"]]
    passed = [f"public/{name}" for name in ["sample", "venv"]]
    expected = dict.fromkeys(held, "review escaping_link") | dict.fromkeys(passed, "pass")
    assert judged(user, script) == expected


def test_a_path_too_long_to_stage_is_blocked(user):
    folder = "/".join(["d" * 199] * 19)
    fits, long = "a" * 166, "b" * 167
    found = judged(user, f"mkdir -p {folder}; cd {folder}; touch {fits} {long}")
    assert found == {f"{folder}/{fits}": "pass", f"{folder}/{long}": "block forbidden_path"}
