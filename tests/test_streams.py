"""`run` stands in a pipeline as the command itself would: the same bytes, and the same status."""

import hashlib
import os
import random
import select
import signal
import socket
import subprocess

import pytest
from harness import PATIENCE


def next_bytes(stream):
    assert select.select([stream], [], [], PATIENCE)[0], "nothing arrived"
    return os.read(stream.fileno(), 4096)


def test_every_byte_value_passes_on_each_stream(caller):
    data = bytes(range(256)) * 3 + b"\r\n\x1b]52;c;eA==\x07\x1b[6n\xff"
    done = caller("run", "--", "tee", "/dev/stderr", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (0, data, data)


def test_64_mib_of_input_come_back_exactly(caller):
    data = random.Random(0).randbytes(64 << 20)
    done = caller("run", "--", "cat", input=data)
    assert (done.returncode, done.stderr) == (0, b"")
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    assert caller.report()["usage"]["output_bytes"] == len(data)


def test_arguments_arrive_unchanged(caller):
    words = [b"", b"two words", b"$HOME *", b"--help", b"--", b"line\nbreak", b"\xff\xfe"]
    done = caller("run", "--", "printf", "%s\\0", *words, text=False)
    assert done.stdout.split(b"\0")[:-1] == words


def test_output_arrives_as_it_is_written(caller):
    script = "printf ask; read a; printf $a >&2; read b; printf $b"
    run = caller.start("run", "--", "sh", "-c", script, stdin=subprocess.PIPE, bufsize=0)
    assert next_bytes(run.stdout) == b"ask"
    run.stdin.write(b"first\n")
    assert next_bytes(run.stderr) == b"first"
    run.stdin.write(b"second\n")
    assert next_bytes(run.stdout) == b"second"
    # The input is still open, and must not be waited for.
    assert run.wait(PATIENCE) == 0


def test_merged_streams_keep_their_order(caller):
    script = "for n in {1..1000}; do echo out $n; echo err $n >&2; done"
    done = caller.shell(script, stderr=subprocess.STDOUT)
    assert done.stdout == "".join(f"out {n}\nerr {n}\n" for n in range(1, 1001))


def test_redirected_files_are_read_and_appended_to(caller):
    caller.write("in", "new\n")
    caller.write("log", "old\n")
    caller.host_shell("sandweir run -- sh -c 'cat > /dev/stdout' < in >> log")
    assert (caller.workspace / "log").read_text() == "old\nnew\n"


def test_streams_may_be_sockets(caller):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"through\n")
        ours.shutdown(socket.SHUT_WR)
        done = caller.shell("cat /dev/stdin > /dev/stdout", stdin=theirs, stdout=theirs)
        assert (done.returncode, next_bytes(ours)) == (0, b"through\n")


def test_output_that_does_not_block_loses_nothing(caller):
    command = ["run", "--", "head", "-c", "4M", "/dev/zero"]
    done = caller(*command, text=False, before=lambda: os.set_blocking(1, False))
    assert (done.returncode, len(done.stdout)) == (0, 4 << 20)


def test_closed_streams_do_not_stop_the_command(caller):
    script = "sandweir run -- sh -c 'cat; echo x; echo y >&2; exit 7' <&- >&- 2>&- || echo $?"
    assert caller.host_shell(script) == "7\n"


def test_input_need_not_be_read(caller):
    done = caller("run", "--", "head", "-c", "2", input="x" * (1 << 20))
    assert (done.returncode, done.stdout, done.stderr) == (0, "xx", "")


def test_reader_that_leaves_ends_the_writer_quietly(caller):
    run = caller.start("run", "--", "yes")
    assert next_bytes(run.stdout).startswith(b"y\n")
    run.stdout.close()
    assert run.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert run.stderr.read() == b""
    assert caller.report()["limits_hit"] == []


def test_output_that_cannot_be_written_is_an_error(caller):
    with open("/dev/full", "wb") as full:
        done = caller("run", "--", "echo", "lost", stdout=full)
    assert done.returncode == 125
    assert "No space left" in done.stderr


@pytest.mark.parametrize("child", ["sleep 600", "setsid sleep 600"])
def test_background_child_that_holds_the_pipe_is_not_waited_for(caller, child):
    done = caller.shell(f"{child} & echo last words; exit 3")
    assert (done.returncode, done.stdout) == (3, "last words\n")


def test_closing_line_begins_a_line_and_stays_out_of_standard_output(caller):
    done = caller.shell("touch new; printf result; printf unfinished >&2")
    assert done.stdout == "result"
    own, closing = done.stderr.splitlines()
    assert own == "unfinished"
    assert closing.startswith("sandweir: exited 0")


@pytest.mark.parametrize("code", [1, 124, 137, 255])
def test_exit_code_is_the_workloads_own(caller, code):
    done = caller.shell(f"exit {code}")
    assert (done.returncode, done.stderr) == (code, "")
    report = caller.report()
    assert (report["outcome"], report["exit_code"], report["limits_hit"]) == ("exited", code, [])


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGSEGV", "SIGUSR1"])
def test_death_by_a_signal_gives_128_and_its_number(caller, name):
    done = caller.shell(f"ulimit -c 0; kill -s {name} $$")
    assert done.returncode == 128 + signal.Signals[name]
    assert name in done.stderr
    assert caller.report()["outcome"] == "signaled"


@pytest.mark.parametrize(
    "content, mode, cause",
    [("#!/bin/sh\n", 0o644, "Permission denied"), (b"\0\1\2\3", 0o755, "Exec format error")],
    ids=["not executable", "not a program"],
)
def test_file_that_cannot_be_run_gives_126_and_the_cause(caller, content, mode, cause):
    caller.write("build", content, mode)
    done = caller("run", "-w", ".", "--", "./build")
    assert done.returncode == caller.report()["exit_code"] == 126
    assert "./build" in done.stderr and cause in done.stderr


def test_program_that_exists_nowhere_gives_127_and_no_flag(caller):
    done = caller("run", "--", "no-such-program")
    assert done.returncode == caller.report()["exit_code"] == 127
    assert "no-such-program is not found" in done.stderr
    assert "add:" not in done.stderr


@pytest.mark.parametrize(
    "command",
    [["greet"], ["sh", "-c", "greet"], ["./by-path"], ["./by-name"]],
    ids=["itself", "in a shell", "as an interpreter", "through env"],
)
def test_program_that_only_the_host_has_gives_127_and_the_flag_that_brings_it(caller, command):
    greet = caller.write(caller.folder / "kit/bin/greet", "#!/bin/sh\necho hello\n", 0o755)
    caller.env["PATH"] += f":{greet.parent}"
    caller.write("by-path", f"#!{greet}\n", 0o755)
    caller.write("by-name", "#!/usr/bin/env greet\n", 0o755)
    done = caller("run", "-w", ".", "--", *command)
    assert done.returncode == 127
    flag = ["--toolchain", str(caller.folder / "kit")]
    assert " ".join(flag) in done.stderr
    assert caller("run", "-w", ".", *flag, "--", *command).stdout == "hello\n"


def test_script_in_the_current_folder_gives_127_and_names_the_workspace_flag(caller):
    caller.write("build", "#!/bin/sh\n", 0o755)
    done = caller("run", "--", "./build")
    assert done.returncode == 127
    assert "-w ." in done.stderr


def test_script_with_windows_line_ends_is_explained(caller):
    caller.write("build", "#!/bin/sh\r\necho built\r\n", 0o755)
    done = caller("run", "-w", ".", "--", "./build")
    assert done.returncode == 127
    assert "Windows line ends" in done.stderr


def test_script_with_no_interpreter_line_runs_in_the_shell(caller):
    caller.write("build", 'echo built "$1"\n', 0o755)
    assert caller("run", "-w", ".", "--", "./build", "all").stdout == "built all\n"
