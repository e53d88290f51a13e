"""Times freezing and inspection against copying and hashing the same files."""

import contextlib
import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from timing import medians, table, wall_ms

if TYPE_CHECKING:
    from measure import Bench

COPY_AND_HASH = 'cp -r "$0" "$1" && find "$1" -type f -exec sha256sum {} +'
WORDS = ["let", "value", "=", "count(items);", "return", "if", "{", "}", "\n", "\n    "]
# The name of a row, how many files it has, the bytes in each, and its rounds.
CASES = [
    ("1,000 small files", 1_000, 2_000, 11),
    ("10,000 small files", 10_000, 2_000, 7),
    ("one file of 200 MiB", 1, 200 << 20, 5),
]


def make_files(top: Path, count: int, size: int) -> None:
    """Text, since that is searched for secrets. No two files are alike, so each is stored."""
    dice = random.Random(1)
    for number in range(count):
        path = top / str(number // 100) / f"file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        block = " ".join(dice.choices(WORDS, k=min(size, 1 << 20) // 4)).encode()
        with path.open("wb") as file:
            while file.tell() < size:
                file.write(block[: size - file.tell()])


def copying_ms(bench: "Bench", files: Path) -> float:
    copy = bench.folder / "copy"
    elapsed = wall_ms(["sh", "-c", COPY_AND_HASH, files, copy], bench.env)
    shutil.rmtree(copy)
    os.sync()
    return elapsed


@contextlib.contextmanager
def ending(bench: "Bench", files: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Gives a supervisor whose workload has just written the files, and is about to exit."""
    state, workspace = bench.folder / "gate-state", bench.folder / "empty"
    workspace.mkdir(exist_ok=True)
    run = bench.run("--state-dir", state, "-w", workspace, "--input", f"{files}:/inputs/files")
    command = [*run, "sh", "-ec", "cp -r /inputs/files .; echo"]
    with subprocess.Popen(
        command, env=bench.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as supervisor:
        assert supervisor.stdout
        supervisor.stdout.readline()
        yield supervisor
    if supervisor.returncode != 0:
        raise subprocess.CalledProcessError(supervisor.returncode, command)
    shutil.rmtree(state)
    os.sync()


def gate_ms(bench: "Bench", files: Path) -> float:
    """From the workload's last act until `run` has ended, which includes clearing scratch."""
    with ending(bench, files) as supervisor:
        started = time.perf_counter()
        supervisor.wait()
        return (time.perf_counter() - started) * 1000


def peak_mib(bench: "Bench", files: Path) -> float:
    """Read while it runs: the figure that `wait4` gives would include this process's memory."""
    peak_kib = 0
    with ending(bench, files) as supervisor:
        while supervisor.poll() is None:
            lines = Path(f"/proc/{supervisor.pid}/status").read_text().splitlines()
            marks = (int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))
            peak_kib = next(marks, peak_kib)
            time.sleep(0.001)
    return peak_kib / 1024


def gate(bench: "Bench") -> None:
    rows = []
    for name, count, size, rounds in CASES:
        files = bench.folder / "changes"
        make_files(files, count, size)
        contenders = {
            "copy": partial(copying_ms, bench, files),
            "gate": partial(gate_ms, bench, files),
        }
        times, peak = medians(contenders, rounds), peak_mib(bench, files)
        shutil.rmtree(files)
        copy, ours = times["copy"], times["gate"]
        figures = [f"{copy:.0f} ms", f"{ours:.0f} ms", f"{ours / copy:.2f}x"]
        rows.append([name, *figures, f"{peak:.0f} MiB"])
    heading = ["Changes", "`cp -r` and `sha256sum`", "Sandweir", "Ratio", "Peak memory"]
    table("Freezing and inspecting", heading, rows)
