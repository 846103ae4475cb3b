"""Times one workload in interleaved rounds, and holds each library to its check number."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from servers import Server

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
    mebibytes: float | None = None
    note: str | None = None
    skip: str | None = None
    error: str | None = None
    mismatch: str | None = None  # it is still timed, but gives no speed-up

    @property
    def failure(self) -> str | None:
        return self.error or self.mismatch

    def record(self, reply: dict[str, Any], expected: dict[str, Any]) -> None:
        self.skip, self.error = reply.get("skip"), reply.get("error")
        if "skip" in reply or "error" in reply:
            return
        seconds, self.check = reply.get("seconds"), reply.get("check")
        self.first_call = self.first_call or reply.get("first_call")
        self.note = reply.get("note")
        if not (isinstance(seconds, float) and seconds > 0 and isinstance(self.check, float | int)):
            self.error = f"malformed reply {reply}"
            return
        if expected["check"] is not None and not agrees(self.check, expected):
            self.mismatch = f"check is {self.check}, expected {expected['check']}"
        self.seconds.append(seconds)


def entries_of(libraries: Iterable[str]) -> list[Entry]:
    return [Entry(library, mode) for library in libraries for mode in MODES[library]]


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
    servers: dict[str, Server],
    entries: list[Entry],
    name: str,
    expected: dict[str, Any],
    rounds: int,
    seconds: float,
) -> None:
    for entry in entries:  # compile and warm up before any round that counts
        if not entry.error:
            entry.record(servers[entry.library].ask(name, entry.mode, 0), expected)
    if expected["check"] is None and list(servers) != ["reel"]:  # all are held to the peers' median
        checks = [e.check for e in entries if e.library != "reel" and e.seconds and e.check]
        expected = expected | {"check": median(checks) if checks else math.nan}
    racing = [entry for entry in entries if entry.seconds and not entry.error]
    for entry in racing:
        entry.seconds.clear()
    for _ in range(rounds):
        for entry in racing:
            entry.record(servers[entry.library].ask(name, entry.mode, seconds), expected)
        racing = [e for e in racing if not (e.skip or e.error or hopeless(e, racing))]


def pairs(entries: list[Entry]) -> list[tuple[Entry | None, Entry | None]]:
    """reel eager with the best eager peer, then reel replay with the best peer of any mode."""
    reel = {e.mode: e for e in entries if e.library == "reel" and e.seconds}
    return [(reel.get(mode), fastest(entries, mode == "eager")) for mode in MODES["reel"]]


def speedups(entries: list[Entry]) -> list[float | None]:
    failed = any(entry.failure for entry in entries)
    return [
        median(p / r for p, r in zip(peer.seconds, reel.seconds, strict=False))
        if reel and peer and not failed
        else None
        for reel, peer in pairs(entries)
    ]
