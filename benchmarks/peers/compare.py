#!/usr/bin/env python3
"""Times reel against its peers in interleaved rounds and prints a Markdown table."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from memory import print_memory, weigh_and_close
from rounds import MODES, Entry, entries_of, measure, speedups
from servers import HERE, PROGRAMS, Server, start
from tables import Table

BEGAN = time.monotonic()


def say(text: str) -> None:
    sys.stderr.write(f"{time.monotonic() - BEGAN:.0f} s: {text}\n")


class Race:
    """The servers of a run.

    On a GPU, and for the real models, PyTorch is the only peer. It then has a process for each
    workload, and they all compile at the same time.
    """

    def __init__(
        self, options: argparse.Namespace, checks: dict[str, Any], cleanup: ExitStack
    ) -> None:
        self.options, self.checks, self.cleanup = options, checks, cleanup
        self.is_parallel = options.gpu is not None or options.models
        libraries = ["reel", "torch"] if self.is_parallel else list(MODES)
        self.libraries = [options.only] if options.only else libraries
        self.versions: dict[str, str] = {}  # or the reason that a library is missing
        self.shared: dict[str, Server] = {}
        self.compiled: dict[str, tuple[Server, list[Entry]]] = {}  # PyTorch's, by workload

    def start(self, library: str, *more: str) -> Server:
        server = start(library, self.options, *more)
        self.cleanup.callback(server.close)
        return server

    def start_shared(self) -> None:
        for library in self.libraries:
            if library == "torch" and self.is_parallel:
                continue
            try:
                server = self.start(library)
                reply = server.ask("none", "eager", 0)
            except OSError as error:
                reply = {"error": f"{error.filename}: {error.strerror}"}
            if "error" in reply:
                self.versions[library] = f"**MISSING** ({reply['error']})"
            else:
                self.shared[library], self.versions[library] = (
                    server,
                    reply.get("version", "present"),
                )
            say(f"{library}: {self.versions[library]}")

    def compile(self, name: str) -> None:
        server, (_, compiled, graphs) = self.compiled[name]
        reply = server.ask(name, "compile", 0)
        compiled.record(reply, self.checks[name])
        self.versions["torch"] = reply.get("version", self.versions.get("torch", "unknown"))
        if compiled.error:
            graphs.error = "it did not compile"
            say(f"{name} did not compile: {compiled.error}")
        else:
            say(f"compiled {name}")
        if self.options.models:  # the card cannot hold them all
            server.ask("none", "eager", "alone")

    def compile_all(self, names: list[str]) -> None:
        # Each process would start a compiler for every CPU.
        workers = min(self.options.threads, max(4, 3 * self.options.threads // len(names)))
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(workers))
        lock = self.cleanup.enter_context(tempfile.NamedTemporaryFile())
        for name in names:
            self.compiled[name] = self.start("torch", "--lock", lock.name), entries_of(["torch"])
        threads = ThreadPoolExecutor(len(names))  # an interrupt must not wait for them
        list(threads.map(self.compile, names))

    def run(self, name: str) -> list[Entry]:
        options = self.options
        for library, server in self.shared.items():
            if server.closed:
                self.shared[library] = self.start(library)
        servers, entries = dict(self.shared), entries_of(self.shared)
        if name in self.compiled:
            servers["torch"], own = self.compiled[name]
            entries += own
        measure(servers, entries, name, self.checks[name], options.rounds, options.seconds)
        for library, server in servers.items():
            own = [entry for entry in entries if entry.library == library]
            if options.models:
                weigh_and_close(server, name, own, options.gpu)
            if errors := [f"{e.mode}: {e.error}" for e in own if e.error]:
                say(f"{name} failed in {library}, {errors}\n{server.last_lines(40)}")
                server.close()  # an error on a GPU may spoil all that follows
            if server is not self.shared.get(library):
                server.close()
        return entries


def remarks(results: dict[str, list[Entry]]) -> Iterator[str]:
    for name, entries in results.items():
        for e in entries:
            if e.failure:
                yield f"- **FAILED** {name}, {e.library} {e.mode}: {e.failure}"
            elif e.skip and e.library == "reel":
                yield f"- skipped {name}, reel {e.mode}: {e.skip}"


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
    add("--models", action="store_true", help="race the real models, against PyTorch alone")
    add("--shrink", action="store_true", help="make those small enough to test on a CPU")
    add("--only", choices=MODES, help="run this library alone")
    add("--threads", type=int, default=cpus, help="CPUs for each library (default: all)")
    add("--rounds", type=int, default=7, help="default: 7")
    add("--seconds", type=float, default=0.1, help="length of one turn (default: 0.1)")
    add(
        "--batch-scale",
        type=float,
        default=1,
        help="multiplies the small training batches, and runs only those",
    )
    add("--gpu", type=int, metavar="N", help="run on this GPU, against PyTorch alone")
    add(
        "--deterministic",
        action="store_true",
        help="keep reel to algorithms that repeat their bits",
    )
    add("--patience", type=float, default=900, help="seconds to wait for a reply (default: 900)")
    add("--memory", action="store_true", help="compare peak memory with PyTorch's, and not time")
    add("--json", type=Path, metavar="FILE", help="also write every measurement to FILE")
    options = parser.parse_args()
    if not (1 <= options.threads <= cpus and options.rounds >= 1):
        parser.error(f"--threads must be from 1 to {cpus}, and --rounds at least 1")
    if options.models and (options.memory or options.batch_scale != 1):
        parser.error("--models takes neither --memory nor --batch-scale")
    return options


def read_checks(options: argparse.Namespace) -> dict[str, Any]:
    file = HERE / ("model_checks.json" if options.models else "checks.json")
    checks: dict[str, Any] = json.loads(file.read_text())
    for expected in checks.values():
        if options.models and options.shrink:
            expected |= expected["shrunken"]
    if options.batch_scale != 1:  # which changes only training
        return {n: e | {"check": None} for n, e in checks.items() if e["group"] == "training"}
    return checks


def main() -> int:
    cpus = sorted(os.sched_getaffinity(0))
    options = parse_options(len(cpus))
    os.sched_setaffinity(0, cpus[: options.threads])  # inherited by every server
    checks = read_checks(options)
    names = [n for n in checks if any(k in f"{n} {checks[n]['group']}" for k in options.k or [""])]
    if not names:
        sys.exit("no workload matches -k")

    if options.memory:
        print_memory(names, options)
        return 0

    results = {}
    with ExitStack() as cleanup:
        race = Race(options, checks, cleanup)
        race.start_shared()
        if race.is_parallel and len(race.shared) < len(race.versions):
            return 1
        if race.is_parallel and "torch" in race.libraries:
            race.compile_all(names)
        if not (race.shared or race.compiled):
            sys.exit("nothing to measure")
        versions = race.versions
        print(f"Time per step. Threads: {options.threads}. Rounds: {options.rounds}.\n")
        print(*(f"- {library}: {version}" for library, version in versions.items()), "", sep="\n")
        table = Table(options.models)
        for name in names:
            results[name] = race.run(name)
            table.add(name, results[name])

    table.add_means(results, checks)
    print("", *remarks(results), sep="\n")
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
    return int(any(entry.failure for entries in results.values() for entry in entries))


if __name__ == "__main__":
    sys.exit(main())
