"""`print` and logging in a trace. They put their text out at once, and each run does so again with its own values."""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any, TextIO

from minipy.compiler.tracing import text
from minipy.compiler.tracing.trace import Trace

_LEVELS = {
    getattr(logging.Logger, name): getattr(logging, name.upper())
    for name in "debug info warning error critical".split()
}
_OF_THE_ROOT = {getattr(logging, method.__name__): level for method, level in _LEVELS.items()}


def put_out(function: Callable[..., object], *args: object) -> None:
    """Call a function that each run calls again. The audit lets it do anything."""
    function(*args)


def _record(trace: Trace, function: Callable[..., object], *args: object) -> None:
    parts = text.frozen(args)
    trace.output.append((function, parts))
    put_out(function, *text.as_traced(parts))


def _print(file: TextIO | None, options: dict[str, Any], *values: object) -> None:
    print(*values, file=file, **options)


def _log(logger: logging.Logger, place: tuple[str, int, str], level: int, message: object, *args: object) -> None:
    if logger.isEnabledFor(level):
        file, line, function = place
        logger.handle(logger.makeRecord(logger.name, level, file, line, message, args, None, function))


def printer(trace: Trace) -> Callable[..., None]:
    """Return the `print` of a trace."""

    def traced_print(*values: object, file: TextIO | None = None, **options: object) -> None:
        lasts = sys.stdout is trace.stdout if file is None else id(file) in trace.identified
        if (
            lasts
            and text.is_showable((values, options))
            and type(file).__module__ in ("builtins", "_io")
            and not hasattr(file, "getvalue")
        ):
            return _record(trace, functools.partial(_print, file), options, *values)
        return text.relay(print, [text.real(x) for x in values], options | {"file": file})

    return traced_print


def logger_for(trace: Trace, function: object) -> Callable[..., None] | None:
    """Return the version in a trace of `logger.info`, `logging.info` or their kin; None for any other function."""
    method = getattr(function, "__func__", function)
    logger: Any = getattr(function, "__self__", logging.root)
    if type(logger) not in (logging.Logger, logging.RootLogger) or (method is function and not logger.handlers):
        return None
    fixed = (_OF_THE_ROOT if method is function else _LEVELS).get(method)
    if fixed is None and method is not (logging.log if method is function else logging.Logger.log):
        return None

    def traced_log(*args: Any, **options: Any) -> None:
        given = args if fixed is None else (fixed, *args)
        if options or len(given) < 2 or type(given[0]) is not int or not text.is_showable(given):
            options["stacklevel"] = options.get("stacklevel", 1) + 2
            return text.relay(function, [text.real(x) for x in args], options)  # type: ignore[arg-type]
        if id(logger) in trace.identified and not logger.isEnabledFor(given[0]):
            return None  # its level has a guard
        frame = sys._getframe(1)
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        return _record(trace, functools.partial(_log, logger, place), *given)

    return traced_log
