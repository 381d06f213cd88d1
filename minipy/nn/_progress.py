"""What a Solver shows: a bar where someone watches, MinPy's lines in a log."""

import importlib.util
import sys
from typing import Any


class Silence:
    """Shows nothing."""

    def start_epoch(self, epoch: int, epochs: int, batches: int | None) -> None:
        pass

    def step(self, iteration: int, total: int | None, loss: float) -> None:
        pass

    def say(self, line: str) -> None:
        pass

    def close(self) -> None:
        pass


class Lines(Silence):
    """Prints the loss every so many iterations."""

    def __init__(self, every: int) -> None:
        self._every = every

    def step(self, iteration: int, total: int | None, loss: float) -> None:
        if (iteration - 1) % self._every == 0:
            self.say(f"(Iteration {iteration} / {total or '?'}) loss: {loss:f}")

    def say(self, line: str) -> None:
        print(line, flush=True)


class Bar(Silence):
    """Shows a bar during each epoch, which gives way to the epoch's line."""

    def __init__(self) -> None:
        self._bar: Any = None

    def start_epoch(self, epoch: int, epochs: int, batches: int | None) -> None:
        # tqdm.auto would warn in a notebook that has no widgets.
        has_widgets = _in_notebook() and importlib.util.find_spec("ipywidgets") is not None
        tqdm = importlib.import_module("tqdm.auto" if has_widgets else "tqdm").tqdm
        self._bar = tqdm(total=batches, desc=f"Epoch {epoch} / {epochs}", unit="batch", leave=False, file=sys.stdout)

    def step(self, iteration: int, total: int | None, loss: float) -> None:
        self._bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
        self._bar.update()

    def say(self, line: str) -> None:
        self.close()
        print(line, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def display(verbose: bool, print_every: int) -> Silence:
    """Return the display that suits the standard output."""
    if not verbose:
        return Silence()
    is_watched = _in_notebook() or getattr(sys.stdout, "isatty", bool)()
    return Bar() if is_watched and importlib.util.find_spec("tqdm") else Lines(print_every)


def _in_notebook() -> bool:
    return any(kind.__module__.startswith("ipykernel.") for kind in type(sys.stdout).__mro__)
