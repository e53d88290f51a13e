"""The host's side of a run: what a workspace or a proposal could make the supervisor do."""

import os
import shutil

from proposing import propose


def test_the_report_is_not_written_through_a_link_in_the_workspace(caller):
    canary = caller.write(caller.folder / "canary", "kept")
    caller.host_shell("ln -s ../canary report.json; ln -s canary ../own-link")
    done = caller.shell("echo ran", "--report", "report.json")
    assert (done.returncode, done.stdout, canary.read_text()) == (125, "", "kept")
    assert "is a link" in done.stderr
    assert caller.shell("true", "--report", "../own-link").returncode == 0
    assert '"outcome"' in canary.read_text()


def test_root_cannot_mount_the_home_of_whoever_typed_sudo(root):
    home = root.write(root.folder / "person/.ssh/key", "canary").parent.parent
    assert root("run", "-w", home, "--", "cat", ".ssh/key").stdout == "canary"
    done = root("run", "-w", home, "--", "cat", ".ssh/key", env={"SUDO_HOME": str(home)})
    assert (done.returncode, done.stdout) == (123, "")


def test_an_input_cannot_take_the_place_of_an_allowed_program(user):
    shutil.copy("/usr/bin/echo", user.write("impostor", mode=0o755))
    flags = ["--input", "impostor:/usr/bin/cat", "--", "cat", "ran"]
    assert user("run", *flags).stdout == "ran\n"
    user.policy('version = 1\nfiles.roots = ["project"]\nsandbox.programs = ["/opt/kit/*"]')
    for target in ["/usr/bin/cat", "/etc/ld.so.cache", "/opt/kit/tool"]:
        assert user("run", "--input", f"impostor:{target}", "--", target).returncode == 123


def test_a_hidden_link_does_not_give_its_target_away(user):
    user.write("config/values", "canary")
    user.write("vault/key", "canary")
    user.host_shell("ln -s config/values .env; ln -s vault secrets")
    assert user.shell("cat vault/key").stdout == "canary"
    assert user.shell("cat config/values vault/key", "--hide", "secrets").stdout == ""
    action = {"op": "exec", "argv": ["cat", "/inputs/.env"]}
    result = propose(user, {"sandbox": {"inputs": [".env"]}, "action": action}, "-w", ".")
    assert (result["outcome"], result["stdout"]) == ("denied", "")


def test_what_would_take_long_to_prepare_is_refused(user):
    os.truncate(user.write("sparse"), 1 << 40)
    done = user("run", "--input", "sparse", "--", "true")
    assert done.returncode == 125 and "holes" in done.stderr
    done = user.shell("true", *(f"--hide=name{number}" for number in range(1001)))
    assert done.returncode == 125 and "at most 1000" in done.stderr


def test_ignore_rules_past_their_bound_drop_nothing(user):
    user.write(".gitignore", "made\n" + "".join(f"a*{n}?*b\n" for n in range(20_000)))
    assert user.shell("touch made").returncode == 0
    assert user.changes() == {"made": "added"}


def test_socket_buffers_are_bounded_by_the_memory_limit(caller):
    script = """
import socket
server, kept, queued = socket.create_server(("localhost", 0)), [], 0
while len(kept) < 120 and queued < 150 << 20:
    kept += [socket.create_connection(server.getsockname()), server.accept()[0]]
    kept[-2].setblocking(False)
    try:
        while True:
            queued += kept[-2].send(bytes(1 << 16))
    except BlockingIOError:
        print(queued >> 20, flush=True)
"""

    def queued_mib(memory):
        done = caller("run", "--memory", memory, "--timeout", "20s", "--", "python3", "-c", script)
        return int(done.stdout.split()[-1])

    assert queued_mib("32m") < 64 < queued_mib("1g")


def test_deleted_files_that_are_still_mapped_count_toward_the_disk_limit(caller):
    script = """
import ctypes, tempfile, time
mmap = ctypes.CDLL(None).mmap
for _ in range(25):
    with tempfile.TemporaryFile() as file:
        file.write(bytes(4 << 20))
        file.flush()
        mmap(None, 4096, 1, 1, file.fileno(), 0)
time.sleep(20)
"""
    done = caller("run", "--scratch", "disk", "--disk", "16m", "--", "python3", "-c", script)
    assert (done.returncode, caller.report()["limits_hit"]) == (137, ["disk"])


def test_a_workloads_words_alone_are_no_evidence_of_a_limit(user):
    assert user("run", "--", "cp", "/etc/passwd", "/dev/full").returncode == 1
    assert user.report()["limits_hit"] == []


def test_python_code_can_spawn_workers(user):
    source = """
import multiprocessing
def double(x): return 2 * x
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map_async(double, [21]).get(30))
"""
    result = propose(user, {"action": {"op": "code", "language": "python", "source": source}})
    assert result["stdout"] == "[42]\n", result["stderr"]


def test_the_text_of_a_new_git_hook_is_in_the_diff(user):
    user.host_shell("git init -q")
    assert user.shell("echo 'echo planted' > .git/hooks/pre-commit; echo a > a").returncode == 0
    patch = user("diff", "last").stdout
    assert "echo planted" in patch
    user.host_shell("git apply", input=patch)
    assert not (user.workspace / ".git/hooks/pre-commit").exists()
    assert (user.workspace / "a").read_text() == "a\n"
