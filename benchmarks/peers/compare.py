#!/usr/bin/env python3
"""Times reel against its peers in interleaved rounds and prints a Markdown table."""

import argparse
import json
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

HERE = Path(__file__).resolve().parent
REPLY_TIMEOUT = 900  # seconds
HOPELESS = 4  # a peer this many times slower than its rival in each of two rounds is retired
MODES = {
    "reel": ("eager", "replay"),
    "libtorch": ("eager",),
    "libtorch-serial": ("eager",),  # one thread can beat several on small ops
    "torch": ("eager", "compile", "graphs"),
    "jax": ("eager", "jit"),
    "tf": ("eager", "session", "inline", "xla"),
    "tf-onednn": ("eager", "session"),  # oneDNN helps large ops and hurts small ones
}
PROGRAMS = {"reel": "build/reel-bench", "libtorch": "build/libtorch-peer"}
# Peers keep freed memory, as under a caching allocator, instead of faulting it in on every step.
KEEP_FREED_MEMORY = (
    "glibc.malloc.mmap_max=0:glibc.malloc.top_pad=67108864:glibc.malloc.trim_threshold=2147483647"
)


class Server:
    """A benchmark process. It is kept stopped between requests, so it cannot spin."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.log = tempfile.TemporaryFile("w+", errors="replace")
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            env=environment,
            process_group=0,  # the kernel hangs up on a stopped group if the driver dies
        )

    def ask(self, workload: str, mode: str, seconds: float) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.stdin.write(f"{workload} {mode} {seconds}\n".encode())
            if not select.select([self.process.stdout], [], [], REPLY_TIMEOUT)[0]:
                raise TimeoutError(f"no reply in {REPLY_TIMEOUT} s")
            line = self.process.stdout.readline()
            if not line:
                raise BrokenPipeError
            reply = dict(json.loads(line))
        except BrokenPipeError:
            self.close()
            self.log.seek(0)
            last_words = self.log.read().strip().rpartition("\n")[2]
            return {"error": f"exited with status {self.process.returncode}: {last_words}"}
        except (TimeoutError, TypeError, ValueError) as error:
            self.close()
            return {"error": f"broke the protocol: {error}"}
        self.process.send_signal(signal.SIGSTOP)
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def agrees(check: float, expected: dict[str, Any]) -> bool:
    return bool(abs(check / expected["check"] - 1) <= expected["tolerance"])


@dataclass
class Entry:
    """One library in one mode on one workload."""

    library: str
    mode: str
    seconds: list[float] = field(default_factory=list)  # one per round
    check: float | None = None
    first_call: float | None = None
    skip: str | None = None
    error: str | None = None

    def record(self, reply: dict[str, Any], expected: dict[str, Any]) -> None:
        self.skip, self.error = reply.get("skip"), reply.get("error")
        if "skip" in reply or "error" in reply:
            return
        seconds, self.check = reply.get("seconds"), reply.get("check")
        self.first_call = reply.get("first_call")
        if not (isinstance(seconds, float) and seconds > 0 and isinstance(self.check, float | int)):
            self.error = f"malformed reply {reply}"
        elif expected["check"] is not None and not agrees(self.check, expected):
            self.error = f"check is {self.check}, expected {expected['check']}"
        else:
            self.seconds.append(seconds)


def fastest(entries: Iterable[Entry], eager: bool) -> Entry | None:
    peers = [e for e in entries if e.library != "reel" and (e.mode == "eager" or not eager)]
    return min((e for e in peers if e.seconds), key=lambda e: median(e.seconds), default=None)


def hopeless(entry: Entry, entries: list[Entry]) -> bool:
    rival = fastest(entries, eager=entry.mode == "eager")
    if entry.library == "reel" or rival is None or len(entry.seconds) < 2:
        return False
    return all(
        own > HOPELESS * other for own, other in zip(entry.seconds, rival.seconds, strict=False)
    )


def measure(
    servers: dict[str, Server], name: str, expected: dict[str, Any], rounds: int, seconds: float
) -> list[Entry]:
    entries = [Entry(library, mode) for library in servers for mode in MODES[library]]
    for entry in entries:  # compile and warm up before any round that counts
        entry.record(servers[entry.library].ask(name, entry.mode, 0), expected)
    if expected["check"] is None:  # then all are held to the median of the peers
        checks = [e.check for e in entries if e.library != "reel" and e.seconds and e.check]
        expected = expected | {"check": median(checks) if checks else math.nan}
    racing = [entry for entry in entries if entry.seconds]
    for entry in racing:
        entry.seconds.clear()
    for _ in range(rounds):
        for entry in racing:
            entry.record(servers[entry.library].ask(name, entry.mode, seconds), expected)
        racing = [e for e in racing if not (e.skip or e.error or hopeless(e, racing))]
    return entries


def pairs(entries: list[Entry]) -> list[tuple[Entry | None, Entry | None]]:
    """reel eager with the best eager peer, then reel replay with the best peer of any mode."""
    reel = {e.mode: e for e in entries if e.library == "reel" and e.seconds}
    return [(reel.get(mode), fastest(entries, mode == "eager")) for mode in MODES["reel"]]


def speedups(entries: list[Entry]) -> list[float | None]:
    failed = any(entry.error for entry in entries)
    return [
        median(p / r for p, r in zip(peer.seconds, reel.seconds, strict=False))
        if reel and peer and not failed
        else None
        for reel, peer in pairs(entries)
    ]


def duration(entry: Entry) -> str:
    seconds = median(entry.seconds)
    unit, scale = ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def table(results: dict[str, list[Entry]], checks: dict[str, Any]) -> Iterator[list[str]]:
    yield [
        "workload",
        "best eager peer",
        "reel eager",
        "speed-up",
        "best peer",
        "reel replay",
        "speed-up",
    ]
    yield ["---"] + ["---:"] * 6
    for name, entries in results.items():
        row = [f"{name} **FAILED**" if any(entry.error for entry in entries) else name]
        for (reel, peer), ratio in zip(pairs(entries), speedups(entries), strict=False):
            row.append(f"{peer.library} {peer.mode} {duration(peer)}" if peer else "-")
            row += [duration(reel) if reel else "-", f"{ratio:.2f}x" if ratio else "-"]
        yield row
    for group in [*dict.fromkeys(checks[name]["group"] for name in results), "all"]:
        members = [name for name in checks if group in (checks[name]["group"], "all")]
        row = [f"**geometric mean, {group}**"]
        for column in zip(
            *(speedups(results[name]) for name in members if name in results), strict=False
        ):
            ratios = [ratio for ratio in column if ratio]
            counted = f"({len(ratios)} of {len(members)})"
            row += ["", "", f"**{geometric_mean(ratios):.2f}x** {counted}" if ratios else "-"]
        yield row


def start(library: str, options: argparse.Namespace, keep_freed_memory: bool = True) -> Server:
    base, _, variant = library.partition("-")
    command = [getattr(options, base)]
    if base not in PROGRAMS:
        command += ["-B", str(HERE / f"{base}_peer.py")]
    environment = dict(os.environ, TF_ENABLE_ONEDNN_OPTS=str(int(variant == "onednn")))
    if library != "reel" and keep_freed_memory:
        environment.setdefault("GLIBC_TUNABLES", KEEP_FREED_MEMORY)
    threads = 1 if variant == "serial" else options.threads
    command += ["--serve", "--threads", str(threads), "--batch-scale", str(options.batch_scale)]
    if options.gpu is not None:
        command += ["--gpu", str(options.gpu)]
    return Server(command, environment)


def memory_above_idle(library: str, name: str, mode: str, options: argparse.Namespace) -> float:
    """The MiB by which a new process grows, at its peak, to set up and run a workload."""
    server = start(library, options, keep_freed_memory=False)

    def mebibytes(after: str, field_name: str) -> float:
        reply = server.ask(after, mode, 1)
        if "error" in reply:
            sys.exit(f"{library}: {reply['error']}")
        words = Path(f"/proc/{server.process.pid}/status").read_text().split()
        return int(words[words.index(field_name) + 1]) / 1024

    try:
        idle = mebibytes("none", "VmRSS:")
        return mebibytes(name, "VmHWM:") - idle
    finally:
        server.close()


def print_memory(names: list[str], options: argparse.Namespace) -> None:
    print("| peak above the idle process | PyTorch eager | reel eager | reel replay |")
    print("| --- | ---: | ---: | ---: |")
    for name in names:
        peer = memory_above_idle("torch", name, "eager", options)
        own = [memory_above_idle("reel", name, mode, options) for mode in MODES["reel"]]
        print(f"| {name} | {peer:.0f} MiB |", *(f"{m:.0f} MiB, {m / peer:.2f} |" for m in own))


@contextmanager
def started(options: argparse.Namespace) -> Iterator[tuple[dict[str, Server], dict[str, str]]]:
    """Gives the servers that answer, and each library's version or the reason it is missing."""
    servers, versions = {}, {}
    with ExitStack() as cleanup:
        for library in MODES if options.gpu is None else ("reel", "torch"):
            try:
                server = start(library, options)
                cleanup.callback(server.close)
                reply = server.ask("none", "eager", 0)
            except OSError as error:
                reply = {"error": f"{error.filename}: {error.strerror}"}
            if "error" in reply:
                versions[library] = f"**MISSING** ({reply['error']})"
            else:
                servers[library], versions[library] = server, reply.get("version", "present")
            print(f"{library}: {versions[library]}", file=sys.stderr)
        yield servers, versions


def parse_options(cpus: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    for library in (*PROGRAMS, "torch", "jax", "tf"):
        variable, default = f"BENCH_{library.upper()}", PROGRAMS.get(library, sys.executable)
        kind = "PROGRAM" if library in PROGRAMS else "PYTHON"
        text = f"default: ${variable}, else {default}"
        add(f"--{library}", metavar=kind, default=os.environ.get(variable, default), help=text)
    add(
        "-k", action="append", metavar="TEXT", help="only workloads or groups with TEXT in the name"
    )
    add("--threads", type=int, default=cpus, help="CPUs for each library (default: all)")
    add("--rounds", type=int, default=7, help="default: 7")
    add("--seconds", type=float, default=0.1, help="length of one turn (default: 0.1)")
    add("--batch-scale", type=float, default=1, help="multiplies the training batches")
    add("--gpu", type=int, metavar="N", help="run on this GPU, against PyTorch alone")
    add("--memory", action="store_true", help="compare peak memory with PyTorch's, and not time")
    add("--json", type=Path, metavar="FILE", help="also write every measurement to FILE")
    options = parser.parse_args()
    if not (1 <= options.threads <= cpus and options.rounds >= 1):
        parser.error(f"--threads must be from 1 to {cpus}, and --rounds at least 1")
    return options


def main() -> int:
    cpus = sorted(os.sched_getaffinity(0))
    options = parse_options(len(cpus))
    os.sched_setaffinity(0, cpus[: options.threads])  # inherited by every server
    checks = json.loads((HERE / "checks.json").read_text())
    names = [n for n in checks if any(k in f"{n} {checks[n]['group']}" for k in options.k or [""])]
    if not names:
        sys.exit("no workload matches -k")

    if options.memory:
        print_memory(names, options)
        return 0
    for expected in checks.values():
        if options.batch_scale != 1 and expected["group"] == "training":
            expected["check"] = None

    results = {}
    with started(options) as (servers, versions):
        if not servers:
            sys.exit("nothing to measure")
        for name in names:
            print(f"measuring {name}", file=sys.stderr)
            results[name] = measure(servers, name, checks[name], options.rounds, options.seconds)

    print(f"Time per step. Threads: {options.threads}. Rounds: {options.rounds}.\n")
    print(*(f"- {library}: {version}" for library, version in versions.items()), "", sep="\n")
    print(*(f"| {' | '.join(row)} |" for row in table(results, checks)), "", sep="\n")
    for name, entries in results.items():
        for e in entries:
            if e.error:
                print(f"- **FAILED** {name}, {e.library} {e.mode}: {e.error}")
            elif e.skip and e.library == "reel":
                print(f"- skipped {name}, reel {e.mode}: {e.skip}")
    if options.json:
        workloads = {
            name: {
                "speedup": dict(zip(MODES["reel"], speedups(entries), strict=False)),
                "entries": [asdict(entry) for entry in entries],
            }
            for name, entries in results.items()
        }
        report = {"threads": options.threads, "versions": versions, "workloads": workloads}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(any(entry.error for entries in results.values() for entry in entries))


if __name__ == "__main__":
    sys.exit(main())
