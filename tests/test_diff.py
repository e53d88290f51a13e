"""`diff`: a patch that git accepts, and that cannot mislead the person who reads it."""

import random
import re

import pytest
from releasing import NUMBERS, directly, exits, refuses, stage, stage_while, text, tree
from terminal import Terminal

ODD_NAMES = r"""
    names=('a b' ' both ends ' 'say "hi"' 'back\slash' $'tab\t' $'line\nbreak' $'caf\xe9' größe
        -- '@@ -1 +1 @@' 'x b' $'turn\u202e' dev)
"""
# What the host holds, and what the sandbox does to it.
TEXT_CHANGES = {
    "edits": ("seq 60 > a; seq 9 > b", "sed -i '1d;8s/$/x/;16d;23a new\n60d' a; echo 10 >> b"),
    "new and deleted": ("mkdir -p d/e; seq 3 > d/e/a", "rm -r d; mkdir -p n/m; seq 2 > n/m/a"),
    "empty": ("touch gone fills; seq 3 > emptied", "rm gone; touch new; :> emptied; seq 2 > fills"),
    "modes": (
        r"seq 3 | tee a b c; chmod +x c; printf '\0' > binary",
        "chmod +x a b binary; echo 4 >> b; chmod -x c; seq 2 > d; chmod +x d",
    ),
    "links": ("ln -s a moved; ln -s a gone", r"ln -sfn b moved; rm gone; ln -s $'x\ny' new"),
    "types": (
        "seq 2 | tee to-link to-folder; ln -s a link; ln -s a link2; mkdir -p d/e; seq 3 > d/e/a",
        "rm -r ./*; ln -s a to-link; mkdir to-folder link2; seq 4 | tee link d {to-folder,link2}/a",
    ),
    "no final newline": (
        r"printf '1\n2' | tee gains stays edited gone; seq 2 > loses",
        r"echo >> gains; sed -i 1d stays; printf 3 >> edited; rm gone; printf '1\n2' > loses",
    ),
    "carriage returns": (
        r"printf '1\r\n2\r\n3\r\n' | tee a b; printf '1\r2\r' > c; seq 3 > d",
        r"sed -i s/2/x/ a c; sed -i 's/\r//' b; sed -i 's/$/\r/' d",
    ),
    "not UTF-8": (r"printf 'caf\xe9\n\xff\n' > a", r"printf '\xfe\x1b[0m\n' >> a"),
    "odd names": (
        ODD_NAMES + 'mkdir e g m; for n in "${names[@]}"; do seq 2 | tee {e,g,m}/"$n"; done',
        ODD_NAMES + 'rm -r g; for n in "${names[@]}"; do echo 3 >> "e/$n"; touch "./$n"; done\n'
        "chmod +x m/*",
    ),
    "content like a patch": (
        r"printf -- '-- a/victim\n++ b/victim\n' > a; echo safe > victim",
        r"printf 'diff --git a/victim b/victim\n++ b/victim\n@@ -1 +1 @@\n\\ No\n' | tee a b",
    ),
}


def diff(caller, *arguments):
    return exits(0, caller("diff", "last", *arguments, text=False)).stdout


def git_apply(caller):
    exits(0, caller.on_host(["git", "apply"], input=diff(caller)))


@pytest.mark.parametrize("case", TEXT_CHANGES)
def test_git_apply_makes_the_sandboxs_tree_from_the_diff(user, case):
    before, script = TEXT_CHANGES[case]
    user.host_shell(before)
    direct = directly(user, script)
    stage(user, script)
    git_apply(user)
    assert tree(user.workspace) == tree(direct)


def test_git_apply_accepts_random_edits(user):
    dice, edited = random.Random(1), {}
    for name in map(str, range(60)):
        lines = dice.choices(["a\n", "b\n", "\n", "}\n", "c\r\n"], k=dice.randrange(50))
        user.write(name, "".join(lines) + dice.choice(["", "end"]))
        for _ in range(dice.randrange(5)):
            at = dice.randrange(len(lines) + 1)
            lines[at : at + dice.randrange(3)] = dice.choices(["a\n", "x\n"], k=dice.randrange(3))
        edited[name] = user.write(f"../edited/{name}", "".join(lines) + dice.choice(["", "end"]))
    stage(user, "cp /inputs/edited/* .", "--input", user.folder / "edited")
    git_apply(user)
    assert tree(user.workspace) == tree(user.folder / "edited")


def test_what_a_patch_cannot_carry_is_summarized_and_the_rest_still_applies(user):
    user.host_shell(r"printf '\0old' | tee edited.bin gone.bin turns; git init -q; seq 3 > z")
    script = r"""
        printf '\0canary' | tee new.bin edited.bin; rm gone.bin; seq 900000 > large
        mkdir empty; mkfifo pipe; git config user.name x; echo 4 >> z
        rm turns; mkdir turns 'git~1'; echo still-shown | tee turns/inner 'git~1/inner'
    """
    before = tree(user.workspace)
    stage(user, script)
    shown = diff(user).decode()
    assert [path for path in user.changes() if path not in shown] == []
    assert "binary" in shown and "canary" not in shown and len(shown) < 4000
    assert shown.count("still-shown") == 2
    git_apply(user)
    assert tree(user.workspace) == before | {"z": ("-rw-r--r--", b"1\n2\n3\n4\n")}


def test_held_files_come_first_with_their_verdicts_and_findings(caller):
    caller.write("m-deleted", "old\n")
    stage(caller, "echo new > a-plain; rm m-deleted; ln -s /etc z-link")
    for shown in [diff(caller).decode(), diff(caller, "--stat").decode()]:
        rows = re.findall(r"(block|review|pass)\b.* ([amz]-\w+)", shown)
        assert rows == [("block", "z-link"), ("review", "m-deleted"), ("pass", "a-plain")]
        assert "escaping_link" in shown and "deletion" in shown


def test_no_name_or_finding_can_forge_a_header(user):
    user.write("victim", "safe\n")
    forged = r"$'\n--- victim\n+++ victim\n@@ -1 +1 @@\n-safe\n+forged\n'"
    stage(user, f"mkdir {forged}; ln -s /{forged} link; echo 1 > plain")
    git_apply(user)
    assert (text(user, "victim"), text(user, "plain")) == ("safe\n", "1\n")


@pytest.mark.parametrize("flags", [[], ["--stat"]], ids=["patch", "stat"])
def test_on_a_terminal_there_is_colour_and_no_other_escape(user, flags):
    active = r"\e]0;title\a\e[2J\e[8m\r\b\x7f\u009b\u202e\u200b\x9b"
    stage(user, rf"printf '\tseen{active}.\n' > $'a{active}'; ln -s $'/{active}' link")
    terminal = Terminal(user)
    terminal.start_on_host([user.binary, "diff", "last", *flags])
    assert terminal.wait() == 0
    terminal.close()
    shown = terminal.shown.decode().replace("\r\n", "\n")
    assert "\x1b[32m+" in shown and ("\tseen" in shown) == (not flags)
    plain = re.sub("\x1b\\[(0|1|3[0-7])m", "", shown)
    assert not set(plain) & set("\x1b\a\r\b\x7f\x9b\u202e\u200b")


def test_the_old_side_is_what_the_sandbox_started_from(user):
    user.write("file", "old\n")
    stage(user, "echo new > file")
    user.write("file", "later\n")
    assert diff(user).endswith(b"@@ -1 +1 @@\n-old\n+new\n")


def test_an_unknown_or_hidden_old_side_is_neither_invented_nor_revealed(user):
    user.write("file", "old\n")
    user.write(".env", "canary\n")
    stage_while(user, "echo made | tee file .env >/dev/null", "echo canary > file")
    for flags in [[], ["--stat"], ["--json"]]:
        shown = diff(user, *flags)
        assert shown.count(b"conflict") >= 2
        assert b"canary" not in shown and b"@@" not in shown
    assert diff(user).count(b"made\n") == 2


def test_paths_choose_files_and_folders(user):
    stage(user, "mkdir src src2; echo 1 | tee src/a src2/b c d")
    assert re.findall(rb"\+\+\+ b/(.*)", diff(user, "src", "c")) == [b"c", b"src/a"]
    assert "nothing-here" in refuses(user, 125, "diff", "last", "nothing-here").stderr


def test_stat_counts_lines(user):
    user.write("a", NUMBERS)
    stage(user, "sed -i '1d;9s/$/x/' a; seq 3 > b")
    *rows, total = diff(user, "--stat").decode().splitlines()
    assert [row.split("| ")[1] for row in rows] == ["+1 -2", "+3 -0"]
    assert total == "2 files changed, 4 insertions(+), 2 deletions(-)"


def test_json_has_each_change_with_its_patch(user):
    stage(user, r"printf 'caf\xe9\n' > a; printf '\0' > b")
    shown = user.json("diff", "last")
    a, b = shown["changes"] if isinstance(shown, dict) else shown
    assert (a["path"], a["verdict"], b["path"]) == ("a", "pass", "b")
    assert a["patch"].endswith("@@ -0,0 +1 @@\n+caf\\xe9\n") and not b.get("patch")


def test_no_changes_give_an_empty_diff(user):
    stage(user, "true")
    assert diff(user) == b""


def test_a_reader_that_stops_early_causes_no_complaint(user):
    stage(user, "seq 100000 > a")
    done = user.on_host(["sh", "-c", "sandweir diff last | head -n 1"])
    assert (done.stdout.count("\n"), done.stderr) == (1, "")


def test_the_hardest_text_to_compare_still_gives_a_right_patch(user):
    old, new = ("\n".join(random.Random(seed).choices("ab", k=200_000)) for seed in [1, 2])
    user.write("file", old)
    stage(user, "cat /inputs/new > file", "--input", user.write("../new", new))
    git_apply(user)
    assert text(user, "file") == new
