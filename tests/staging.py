"""Host conditions that take root to stage: private mounts, and other owners."""

import ctypes
import os
import subprocess

import pytest

STRANGER = 61235


CLONE_NEWNS = 0x20000


def own_mounts(caller, script):
    """Runs a script as root in a new mount namespace. Returns a `before` that enters it."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    holder = subprocess.Popen(
        ["unshare", "--mount", "--propagation=private", "sh", "-ec", f"{script}\necho; read end"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=caller.workspace,
    )
    caller.started.append(holder)
    assert holder.stdout.readline() == b"\n", "the mounts could not be made"
    setns = ctypes.CDLL(None).setns

    def enter():
        if setns(os.open(f"/proc/{holder.pid}/ns/mnt", os.O_RDONLY), CLONE_NEWNS) != 0:
            raise OSError("cannot enter the mount namespace")
        os.chdir(caller.workspace)

    return enter


def give_away(path, owner=f"{STRANGER}:{STRANGER}"):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    subprocess.run(["chown", "-R", owner, path], check=True)
