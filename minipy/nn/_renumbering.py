"""Matching a file's parameter names to a model's, whose layers are numbered in the order a process made them."""

import collections
import re

_COUNT = re.compile(r"\d+(?=_)")


def _by_pattern(names: set[str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for name in sorted(names, key=lambda name: [int(count) for count in _COUNT.findall(name)]):
        groups[_COUNT.sub("#", name)].append(name)
    return groups


def renumbering(saved: set[str], known: set[str]) -> dict[str, str]:
    """Return the name in `known` for each in `saved`. If the two do not pair off in order, no name changes."""
    theirs, mine = _by_pattern(saved), _by_pattern(known)
    if any(len(group) != len(mine[pattern]) for pattern, group in theirs.items()):
        return {name: name for name in saved}
    return {a: b for pattern, group in theirs.items() for a, b in zip(group, mine[pattern], strict=True)}
