"""NumPy's public functions, and the class of each. Run this file to rewrite `docs/coverage.md`.

A function is differentiable if a `CASES` table names it, which has it checked to second order. Every other
one is listed here, whichever version of NumPy has it.
"""

import functools
import inspect
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy
from oracle import collect

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
NAMESPACES = ("", "linalg.", "fft.", "emath.", "lib.stride_tricks.", "ndarray.", "ufunc.", "random.")


class Group(NamedTuple):
    """Functions with no derivative, for one reason. `pure` ones are safe to call with any arguments."""

    reason: str
    text: str
    pure: bool = True

    @property
    def names(self):
        return self.text.split()


STEPS = Group(
    "Piecewise constant: the derivative is zero",
    "around ceil fix floor floor_divide rint round round_ trunc ndarray.round",
)
NO_DERIVATIVE = [
    STEPS,
    Group(
        "The result is boolean",
        """all allclose alltrue any array_equal array_equiv equal greater greater_equal in1d isclose iscomplex
        isfinite isin isinf isnan isneginf isposinf isreal less less_equal logical_and logical_not logical_or
        logical_xor not_equal signbit sometrue ndarray.all ndarray.any""",
    ),
    Group(
        "The result is a position or a count",
        """argmax argmin argpartition argsort argwhere count_nonzero diag_indices diag_indices_from digitize
        flatnonzero indices lexsort mask_indices nanargmax nanargmin nonzero ravel_multi_index searchsorted
        tril_indices tril_indices_from triu_indices triu_indices_from unravel_index linalg.matrix_rank
        ndarray.argmax ndarray.argmin ndarray.argpartition ndarray.argsort ndarray.nonzero ndarray.searchsorted""",
    ),
    Group(
        "Defined on integers, dates or strings",
        """base_repr binary_repr bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
        bitwise_right_shift bitwise_xor busday_count busday_offset compare_chararrays datetime_as_string
        datetime_data gcd invert is_busday isnat lcm left_shift packbits right_shift unpackbits""",
    ),
    Group(
        "The result depends on shapes and lengths alone",
        "bartlett blackman empty empty_like eye hamming hanning identity ones ones_like tri zeros zeros_like",
    ),
    Group(
        "A question about shapes, dtypes or memory",
        """broadcast_shapes byte_bounds can_cast common_type einsum_path find_common_type iscomplexobj
        isdtype isfortran isrealobj isscalar issctype issubclass_ issubdtype issubsctype iterable maximum_sctype
        may_share_memory min_scalar_type mintypecode ndim obj2sctype promote_types result_type sctype2char shape
        shares_memory size typename""",
    ),
    Group(
        "About the bits of a number: a result that depends on one raises",
        "spacing ndarray.byteswap ndarray.newbyteorder",
    ),
    Group(
        "The values leave as text, bytes, files or Python numbers",
        """array2string array_repr array_str format_float_positional format_float_scientific save savetxt savez
        savez_compressed ndarray.dump ndarray.dumps ndarray.item ndarray.tobytes ndarray.tofile ndarray.tolist
        ndarray.tostring""",
        pure=False,
    ),
    Group(
        "The values come from text, bytes, files or another library",
        "from_dlpack frombuffer fromfile fromregex fromstring genfromtxt load loadtxt recfromcsv recfromtxt safe_eval",
        pure=False,
    ),
    Group(
        "Settings and help",
        """add_docstring add_newdoc add_newdoc_ufunc deprecate deprecate_with_doc disp get_array_wrap
        get_include get_printoptions
        getbufsize geterr geterrcall geterrobj info lookfor printoptions set_numeric_ops set_printoptions
        set_string_function setbufsize seterr seterrcall seterrobj show_config show_runtime source who
        ndarray.setflags ufunc.resolve_dtypes""",
        pure=False,
    ),
    Group(
        "A generator's state, or a draw with no parameter",
        """random.default_rng random.get_state random.rand random.randn random.random random.random_sample random.ranf
        random.sample random.seed random.set_state random.spawn random.standard_cauchy random.standard_exponential
        random.standard_normal""",
        pure=False,
    ),
    Group(
        "The draw is a whole number",
        """random.binomial random.bytes random.geometric random.hypergeometric random.integers random.logseries
        random.multinomial random.multivariate_hypergeometric random.negative_binomial random.poisson random.randint
        random.random_integers random.tomaxint random.zipf""",
        pure=False,
    ),
    Group(
        "No parameter of the draw is a location or a scale: a result that depends on one raises",
        """random.beta random.chisquare random.dirichlet random.f random.noncentral_chisquare random.noncentral_f
        random.pareto random.power random.standard_gamma random.standard_t random.vonmises random.wald
        random.weibull""",
        pure=False,
    ),
]

_MATRIX = "Returns a `numpy.matrix`, which no tape can follow. Use `{}`."
GAPS = {
    "asmatrix": _MATRIX.format("atleast_2d"),
    "mat": _MATRIX.format("atleast_2d"),
    "bmat": _MATRIX.format("block"),
    "nested_iters": "NumPy's C code links the iterators and hands out raw memory. Use `nditer` or indexing.",
    "fastCopyAndTranspose": "Deprecated in NumPy 1.24 and gone from NumPy 2. Use `x.T.copy()`.",
}
"""Functions that have a derivative which minipy does not give, and why."""


def member(module, name):
    return functools.reduce(getattr, name.split("."), module)


def _functions_of(prefix):
    if prefix == "random.":
        holders = numpy.random.Generator, numpy.random.RandomState
        names = {*numpy.random.__all__, *(name for holder in holders for name in dir(holder))}
        return {name for name in names if name[0].islower()} - {"bit_generator"}
    holder = member(numpy, prefix[:-1]) if prefix else numpy
    names = vars(holder).get("__all__", dir(holder)) if prefix in ("emath.", "fft.", "linalg.") else dir(holder)
    if prefix == "lib.stride_tricks.":  # NumPy 1 lists the wrong ones
        names = ["as_strided", "sliding_window_view"] if "__all__" in vars(holder) else names
    found = {name: getattr(holder, name) for name in names if name[0] != "_" and name != "test"}
    return {name for name, value in found.items() if callable(value) and not inspect.isclass(value)}


def public():
    """Return the dotted names of the installed NumPy's functions, ufuncs and methods."""
    return {prefix + name for prefix in NAMESPACES for name in _functions_of(prefix)}


def listed():
    return {name for group in NO_DERIVATIVE for name in group.names} | GAPS.keys()


def differentiable(available_only=True):
    """Return the names that have a case with a floating input. A case may also use listed functions."""
    cases = [case for table in collect("CASES").values() for case in table if case.floating]
    names = {name for case in cases if case.available or not available_only for name in case.names}
    return {name.replace("random.Generator.", "random.") for name in names} - listed()


def split(name):
    prefix = max((prefix for prefix in NAMESPACES if name.startswith(prefix)), key=len)
    return prefix, name.removeprefix(prefix)


_INTRODUCTION = """\
# Coverage

To learn whether a gradient can pass through a NumPy function, search this page for its name. `cumsum`, for one, is
differentiable, and `argmax` has no derivative by nature. A *tracked* argument is one that depends on what is being
differentiated.

Every public function, ufunc and method of NumPy {version} is in one of three classes, and a test fails on any that
is not. `python tests/support/census.py` writes this page from that test's tables.

| Class | Names | What a tracked argument does |
|---|---|---|
| [Differentiable](#differentiable) | {0} | Carries its gradient |
| [No derivative by nature](#no-derivative-by-nature) | {1} | Acts as a constant, unless the reason says otherwise |
| [Known gaps](#known-gaps) | {2} | Raises `NoGradientFuncError` |

Each differentiable name is checked against central differences to second order. Classes and the other submodules
are not counted: `polynomial` and `poly1d` differentiate, and `ma`, `char`, `strings` and `rec` do not.

The names under `random` are its functions and the methods of `Generator` and `RandomState`. A draw is differentiated
with the stream held fixed: `gamma` in its scale alone, `choice` in its values alone, and `multivariate_normal` in
`cov` where the factor that NumPy takes is unique.
"""


def _code(names):
    return " ".join(f"`{name}`" for name in sorted(names))


def render(names, version):
    """Return the page for a NumPy that has these names."""
    smooth, gaps = names & differentiable(available_only=False), names & GAPS.keys()
    lines = [_INTRODUCTION.format(len(smooth), len(names & listed() - gaps), len(gaps), version=version)]
    lines.append("## Differentiable\n")
    for prefix in NAMESPACES:
        members = [short for own, short in map(split, smooth) if own == prefix]
        lines += [f"### {('numpy.' + prefix)[:-1]}\n", textwrap.fill(_code(members), 120) + "\n"]
    lines += ["## No derivative by nature\n", "| Reason | Names |", "|---|---|"]
    lines += [f"| {group.reason} | {_code(names & {*group.names})} |" for group in NO_DERIVATIVE]
    lines += ["\n## Known gaps\n", "| Name | Reason |", "|---|---|"]
    lines += [f"| `{name}` | {GAPS[name]} |" for name in sorted(gaps)]
    return "\n".join(lines) + "\n"


def installed_version():
    return ".".join(numpy.__version__.split(".")[:2])


if __name__ == "__main__":
    PAGE.write_text(render(public(), installed_version()))
