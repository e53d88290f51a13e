"""Boots a QEMU guest that has cgroup v2, the binary under test and no network card."""

import base64
import contextlib
import json
import os
import platform
import select
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import disk
import pytest

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("SANDWEIR_BINARY", HERE.parents[1] / "target/debug/sandweir")
# Only ends a test that would hang.
PATIENCE = 240
# KVM can open and still not run a guest, as happens inside some other VMs.
KVM_PATIENCE = 20


class Guest:
    def __init__(self, folder, base, accelerator, kernel_flags):
        self.console, self.unread = folder / "console", b""
        device, root = ("virtio-blk-pci", "vda") if base.has_virtio else ("nvme", "nvme0n1")
        flags = f"root=/dev/{root} rootwait rw init=/init console=ttyS0 quiet panic=-1"
        # With fixed addresses, emulation translates a program once and not at each start.
        flags += f" norandmaps mitigations=off {kernel_flags}"
        argv = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"]
        argv += ["-machine", "q35", "-accel", accelerator, "-m", "1024", "-nic", "none"]
        argv += ["-kernel", base.kernel, "-append", flags]
        argv += ["-drive", f"file={folder}/image,format=raw,if=none,id=root,snapshot=on"]
        argv += ["-device", f"{device},drive=root,serial=root"]
        argv += ["-serial", f"file:{self.console}", "-serial", "stdio"]
        self.qemu = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def line(self, patience):
        """The guest's next message, or None if it has stopped or stays silent."""
        deadline = time.monotonic() + patience
        while b"\n" not in self.unread:
            left = max(0, deadline - time.monotonic())
            ready, _, _ = select.select([self.qemu.stdout], [], [], left)
            if not ready or not (more := self.qemu.stdout.read(65536)):
                return None
            self.unread += more
        line, self.unread = self.unread.split(b"\n", 1)
        return line

    def last_words(self):
        return self.console.read_text(errors="replace")[-4000:]

    def run(self, script):
        """Runs a Bash script as root, in the cgroup of the guest's listener."""
        self.qemu.stdin.write(base64.b64encode(script.encode()) + b"\n")
        if (answer := self.line(PATIENCE)) is None:
            # A late answer would be taken for the next script's.
            self.qemu.kill()
            pytest.fail(f"the guest did not answer:\n{self.last_words()}")
        code, *streams = answer.split(b",")
        stdout, stderr = (base64.b64decode(text).decode(errors="replace") for text in streams)
        return subprocess.CompletedProcess(script, int(code), stdout, stderr)

    def shell(self, script):
        return succeeded(self.run(script))

    def close(self):
        self.qemu.kill()
        self.qemu.communicate()


class Caller:
    """Someone in the guest.

    `become` is the text that runs a quoted script as them. Their sandboxes belong below `cgroup`.
    """

    def __init__(self, guest, become, cgroup=None):
        self.guest, self.become, self.cgroup = guest, become, cgroup

    def run(self, script):
        return self.guest.run(f"{self.become} {shlex.quote(f'set -e; cd; {script}')}")

    def shell(self, script):
        return succeeded(self.run(script))

    def sandbox(self, script, flags=""):
        """Runs a script in a sandbox, and gives the result and the report."""
        command = f"sandweir run --report report {flags} -- bash -ec {shlex.quote(script)}"
        done = self.run(f"rm -f report; {command} || code=$?; echo; cat report; exit $code")
        done.stdout, start, rest = done.stdout.rpartition("\n{\n")
        assert start, done.stderr
        return done, json.loads(start + rest)

    def doctor(self, flags=""):
        """Gives the exit code, and each check by its name."""
        done = self.run(f"sandweir doctor --json {flags}")
        assert done.returncode in (0, 1), done.stderr
        return done.returncode, checks_of(done.stdout)


def checks_of(text):
    return {check["name"]: check for check in json.loads(text)["checks"]}


def succeeded(done):
    assert done.returncode == 0, f"{done.args}\n{done.stdout}{done.stderr}"
    return done.stdout


def as_user(name):
    """Changes user with no login, as cron or a container's entry point does."""
    return f"HOME=/home/{name} exec setpriv --reuid {name} --regid {name} --clear-groups bash -c"


def may_have_kvm():
    has_extensions = {"vmx", "svm"} & {*Path("/proc/cpuinfo").read_text().split()}
    return has_extensions and os.access("/dev/kvm", os.R_OK | os.W_OK)


@contextlib.contextmanager
def booted(kernel_flags=""):
    if platform.machine() != "x86_64":
        pytest.skip("the guest is an x86-64 machine")
    base = disk.prepare()
    with tempfile.TemporaryDirectory(prefix="sandweir-vm-") as name:
        folder = Path(name)
        disk.call("cp", "--sparse=always", base.image, folder / "image")
        disk.call("strip", "-o", folder / "sandweir", BINARY)
        disk.call("install", "-m755", HERE / "init", HERE / "listen", folder)
        writes = "write init init\nwrite listen listen\ncd usr/local/bin\nwrite sandweir sandweir\n"
        disk.call("/sbin/debugfs", "-w", "-f", "-", "image", input=writes, cwd=folder)
        ways = [("kvm", KVM_PATIENCE)] if may_have_kvm() else []
        for accelerator, patience in [*ways, ("tcg", PATIENCE)]:
            with contextlib.closing(Guest(folder, base, accelerator, kernel_flags)) as guest:
                if guest.line(patience) is not None:
                    yield guest
                    return
        pytest.fail(f"the guest did not boot:\n{guest.last_words()}")
