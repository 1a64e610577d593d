"""Running commands on chosen cores, and what they cost. Linux only."""

import json
import os
import queue
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Command = Sequence[str | Path]
Cores = list[int]


@dataclass
class Cost:
    wall: float
    # With every process that it started.
    cpu: float
    # Of the first process alone.
    own_cpu: float = 0.0
    own_megabytes: float = 0.0
    output: str = ""


def output(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """What a command that must succeed prints."""
    return subprocess.check_output(command, env=env, text=True)


def executable(manifest: Path, *options: str | Path) -> Path:
    """Builds a package's program, and returns its path."""
    messages = output("cargo", "build", "--quiet", "--message-format=json", "--manifest-path", manifest, *options)
    return next(Path(path) for line in messages.splitlines() if (path := json.loads(line).get("executable")))


def run(
    command: Command,
    cores: Cores,
    cwd: Path,
    env: Mapping[str, str | Path] | None = None,
    watch_memory: bool = False,
    fails_with: str | None = None,
) -> Cost:
    """Runs a command that must succeed, or must print `fails_with`."""
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]
    with tempfile.TemporaryFile("w+") as log:
        start = time.monotonic()
        child = subprocess.Popen(pinned, cwd=cwd, env=env, stdout=log, stderr=log)
        # The kernel's peak covers the children too, and /proc forgets a process's own when it ends.
        peak = 0
        while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG * watch_memory):
            for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak = int(line.split()[1])
            time.sleep(0.002)
        wall = time.monotonic() - start
        fields = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()
        own_cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        log.seek(0)
        output = "".join(line for line in log if not line.startswith("cargo::rerun-if"))
    is_expected = fails_with in output if fails_with else status == 0 and "cargo::error=" not in output
    if not is_expected:
        raise SystemExit(f"{' '.join(pinned)} went wrong:\n{output}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, own_cpu, peak / 1024, output)


def run_all(commands: Sequence[Command], cores: Cores, cwd: Path) -> Cost:
    """Runs one command a core at a time, in order, as `xargs -P` would."""
    start = time.monotonic()
    with ThreadPoolExecutor(len(cores)) as pool:
        costs = list(pool.map(lambda command: run(command, cores, cwd), commands))
    return Cost(time.monotonic() - start, sum(cost.cpu for cost in costs))


def all_cores() -> Cores:
    return sorted(os.sched_getaffinity(0))


def pairs_of_cores() -> list[Cores]:
    """Pairs that share no physical core, as far as the kernel knows."""
    physical: dict[str | int, int] = {}
    for core in all_cores():
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        physical.setdefault(siblings.read_text() if siblings.exists() else core, core)
    cores = list(physical.values())
    return [list(pair) for pair in zip(cores[::2], cores[1::2])] or [all_cores()[:2]]


def on_two_cores(tasks: Sequence[Callable[[Cores], Cost]]) -> list[Cost]:
    """Calls each task with a pair of cores to itself, as many at once as there are pairs."""
    free: queue.Queue[Cores] = queue.Queue()
    for pair in pairs_of_cores():
        free.put(pair)

    def with_pair(task: Callable[[Cores], Cost]) -> Cost:
        pair = free.get()
        try:
            return task(pair)
        finally:
            free.put(pair)

    with ThreadPoolExecutor(free.qsize()) as pool:
        return list(pool.map(with_pair, tasks))
