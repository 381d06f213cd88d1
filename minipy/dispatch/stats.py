"""Counts of what ran where."""

from collections import defaultdict

__all__: list[str] = []

HOST = "NumPy"


class Stats:
    """Calls per engine, fallbacks per reason and bytes per route."""

    def __init__(self) -> None:
        self.calls: dict[str, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.fallbacks: dict[tuple[str, str], int] = defaultdict(int)
        self.bytes_moved: dict[tuple[str, str], int] = defaultdict(int)

    def reset(self) -> None:
        """Start from zero. The tables stay the same objects, since scopes refer to them."""
        for table in list(self.calls.values()):
            table.clear()
        self.fallbacks.clear()
        self.bytes_moved.clear()

    def snapshot(self) -> dict[str, dict]:
        """Return the counts as plain dicts."""
        return {
            "calls": {engine: dict(calls) for engine, calls in list(self.calls.items()) if calls},
            "fallbacks": dict(self.fallbacks),
            "bytes_moved": dict(self.bytes_moved),
        }

    def report(self) -> str:
        """Return the counts as text, NumPy's last."""
        counts = self.snapshot()
        engines = sorted(counts["calls"], key=lambda engine: (engine == HOST, engine))
        totals = {engine: sum(counts["calls"][engine].values()) for engine in engines}
        lines = []
        for engine in engines:
            lines.append(f"{engine}: {totals[engine]} calls")
            ranked = sorted(counts["calls"][engine].items(), key=lambda item: (-item[1], item[0]))
            lines += [f"  {name} : {count}" for name, count in ranked]
        if counts["fallbacks"]:
            lines.append("Fallbacks to NumPy:")
            lines += [f"  {name} : {n} ({why})" for (name, why), n in sorted(counts["fallbacks"].items())]
        moves = [f"{size:,} from {a} to {b}" for (a, b), size in sorted(counts["bytes_moved"].items())]
        lines.append(f"Bytes moved: {', '.join(moves) or 'none'}")
        shares = [f"{engine} {total / sum(totals.values()):.1%}" for engine, total in totals.items()]
        lines.append(f"Share of calls: {', '.join(shares) or 'no calls yet'}")
        return "\n".join(lines)
