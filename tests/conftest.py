"""Fixtures. A test that takes `caller` runs twice: as root and as an ordinary user."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Caller, delegated_cgroups

REPOSITORY = Path(__file__).resolve().parent.parent
# No account has this ID, so the tests need none and change none.
ORDINARY_ID = 61234


@pytest.fixture(scope="session")
def ground():
    """A folder that every user can reach, with a copy of the binary under test."""
    folder = Path(tempfile.mkdtemp(prefix="sandweir-tests-")).resolve()
    folder.chmod(0o755)
    (folder / "bin").mkdir(mode=0o755)
    binary = os.environ.get("SANDWEIR_BINARY", REPOSITORY / "target/debug/sandweir")
    shutil.copy(binary, folder / "bin/sandweir")
    yield folder
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.fixture(scope="session")
def ordinary():
    """The ordinary user's ID, and the cgroups that its commands start in."""
    if os.geteuid() != 0:
        yield os.geteuid(), []
    else:
        with delegated_cgroups(ORDINARY_ID) as cgroups:
            yield ORDINARY_ID, cgroups


def make_caller(request, ground, kind):
    if kind == "root" and os.geteuid() != 0:
        pytest.skip("needs root")
    uid, cgroups = (0, []) if kind == "root" else request.getfixturevalue("ordinary")
    caller = Caller(ground / "bin/sandweir", Path(tempfile.mkdtemp(dir=ground)), uid, cgroups)
    request.addfinalizer(caller.close)
    return caller


@pytest.fixture(params=["root", "user"])
def caller(request, ground):
    return make_caller(request, ground, request.param)


@pytest.fixture
def root(request, ground):
    return make_caller(request, ground, "root")


@pytest.fixture
def user(request, ground):
    return make_caller(request, ground, "user")
