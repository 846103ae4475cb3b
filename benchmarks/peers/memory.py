"""Measures the memory that a benchmark process takes."""

import argparse
import subprocess
import sys
from pathlib import Path

from rounds import MODES, Entry
from servers import Server, start


def host_mebibytes(server: Server, field_name: str) -> float:
    words = Path(f"/proc/{server.process.pid}/status").read_text().split()
    return int(words[words.index(field_name) + 1]) / 1024


def mebibytes_in_use(server: Server, gpu: int | None) -> float:
    """On a GPU this is the whole card's figure, since a virtual machine may list no processes."""
    if gpu is None:
        return 0 if server.closed else host_mebibytes(server, "VmRSS:")
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={gpu}"]
    return float(subprocess.check_output(["nvidia-smi", *query], timeout=30))


def weigh_and_close(server: Server, name: str, entries: list[Entry], gpu: int | None) -> None:
    """Finds what the process holds with each mode alone, by what its end gives back.

    Both libraries keep what they free, so that is their peak. All other processes must be stopped.
    """
    try:
        used = []
        for entry in reversed(entries):  # the last mode is the dearest to start again
            if entry.seconds and not entry.error:
                entry.error = server.ask(name, entry.mode, "alone").get("error")
                used += [] if entry.error else [(entry, mebibytes_in_use(server, gpu))]
        server.close()
        others = mebibytes_in_use(server, gpu)
        for entry, mebibytes in used:
            entry.mebibytes = mebibytes - others
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        server.close()
        print(f"the memory of {name} is not known: {error}", file=sys.stderr)


def memory_above_idle(library: str, name: str, mode: str, options: argparse.Namespace) -> float:
    """The MiB by which a new process grows, at its peak, to set up and run a workload."""
    server = start(library, options, keep_freed_memory=False)

    def mebibytes(after: str, field_name: str) -> float:
        reply = server.ask(after, mode, 1)
        if "error" in reply:
            sys.exit(f"{library}: {reply['error']}")
        return host_mebibytes(server, field_name)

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
