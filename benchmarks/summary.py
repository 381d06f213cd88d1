"""The figures of `measure.py` as Markdown tables, with the ratios between systems."""

import statistics

RATIOS = {
    "jit / best peer": ("minipy.jit", ("torch", "torch.compile", "jax.jit")),
    "eager / autograd": ("minipy", ("autograd",)),
    "eager / torch": ("minipy", ("torch",)),
}


def figure(row, system, field="ms"):
    return row.get(system, {}).get(field)


def ratio(row, ours, peers):
    best = min((figure(row, peer) for peer in peers if figure(row, peer)), default=None)
    return figure(row, ours) / best if best and figure(row, ours) else None


def markdown(header, rows):
    def cell(x):
        return "-" if x is None else x if isinstance(x, str) else f"{x:.0f}" if x >= 100 else f"{x:.3g}"

    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in (header, ["---"] * len(header), *rows))


def summary(table):
    """Return the times in ms with their ratios, then the first calls and the peak memory."""
    systems = list(dict.fromkeys(system for row in table.values() for system in row))
    ratios = {name: [ratio(row, *pair) for pair in RATIOS.values()] for name, row in table.items()}
    times = [[name, *(figure(row, s) for s in systems), *ratios[name]] for name, row in table.items()]
    columns = [list(filter(None, column)) for column in zip(*ratios.values(), strict=True)]
    times.append(
        ["geometric mean", *[""] * len(systems), *(statistics.geometric_mean(c) if c else None for c in columns)]
    )
    fields = [("minipy.jit", "first_s"), ("minipy.jit", "warm_s")]
    fields += [(system, field) for field in ("mb", "total_mb") for system in ("minipy.jit", "torch")]
    costs = [[name, *(figure(row, *field) for field in fields)] for name, row in table.items()]
    header = ["", "first call (s)", "with a warm cache (s)", "a call (MB)", "torch", "with one-off costs (MB)", "torch"]
    return markdown(["ms", *systems, *RATIOS], times) + "\n\n" + markdown(header, costs)


def loop_summary(table):
    """Return the times of long loops, warm and on the first call, beside JAX's; and Numba's for the value alone."""
    rows = []
    for name, row in table.items():
        warm, first = ([figure(row, s, field) for s in ("jax.jit", "minipy.jit")] for field in ("ms", "first_s"))
        ratios = [ours / theirs if ours and theirs else None for theirs, ours in (warm, first)]
        rows.append([name, *warm, ratios[0], figure(row, "numba"), *first, ratios[1]])
    means = [statistics.geometric_mean(found) if (found := [r[k] for r in rows if r[k]]) else None for k in (3, 7)]
    rows.append(["geometric mean", "", "", means[0], "", "", "", means[1]])
    header = ["", "jax.jit (ms)", "minipy.jit (ms)", "ratio", "Numba, value only (ms)"]
    return markdown([*header, "JAX's first call (s)", "minipy's (s)", "ratio"], rows)
