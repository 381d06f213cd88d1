"""A dict whose keys count up, as in `states[t] = h`, seen as the list of its values."""

from collections.abc import Iterable


class Numbered:
    """Has the methods of a list that a pile uses."""

    def __init__(self, entries: dict[int, object]) -> None:
        self.entries, self.first = entries, next(iter(entries))

    def holds(self) -> bool:
        """Tell whether the keys count up from the first."""
        return all(type(key) is int and key == self.first + k for k, key in enumerate(self.entries))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> object:
        return self.entries[self.first + position]

    def append(self, item: object) -> None:
        """Add an item under the next key."""
        self.entries[self.first + len(self.entries)] = item

    def extend(self, items: Iterable[object]) -> None:
        """Add several."""
        for item in items:
            self.append(item)
