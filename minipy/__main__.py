"""`python -m minipy` reports on this machine; `python -m minipy script.py` runs a NumPy script on minipy."""

import argparse
import os
import sys

import minipy
from minipy.cli import script
from minipy.dispatch.scope import parse_device

__all__: list[str] = []


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m minipy",
        description="With no script, print versions, engines, cards, the compiler and the cache. With one, run it "
        "with minipy's numpy, scipy and math; the libraries that it uses keep the real ones unless they are adopted.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--adopt",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="run this on minipy too; may be repeated",
    )
    parser.add_argument("--context", help="cpu, gpu or gpu:1")
    parser.add_argument("--policy", help="auto, prefer_mxnet, only_mxnet or only_numpy")
    parser.add_argument("--stats", action="store_true", help="print dispatch statistics when the script ends")
    parser.add_argument("--version", action="version", version=f"minipy {minipy.__version__}")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a Python file, and its own arguments")
    return parser


def _main() -> None:
    parser = _parser()
    options = parser.parse_args()
    command = options.script[1:] if options.script[:1] == ["--"] else options.script
    if command and not os.path.isfile(command[0]):
        parser.error(f"there is no file {command[0]!r}")
    if options.adopt and not command:
        parser.error("--adopt needs a script to run")
    try:
        # The variables carry the settings to the script's own subprocesses.
        if options.policy:
            minipy.set_global_policy(options.policy)
            os.environ["MINIPY_POLICY"] = options.policy
        if options.context:
            minipy.set_context(minipy.Context(*parse_device(options.context, "--context")))
            os.environ["MINIPY_CONTEXT"] = options.context
    except (ValueError, minipy.EngineError) as error:
        parser.error(str(error))
    if not command:
        from minipy.cli import report

        for line in report.lines():
            print(line, flush=True)
        return
    try:
        script.run(command[0], command[1:], [name for names in options.adopt for name in names.split(",")])
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != os.path.abspath(command[0]):
            frames = frames.tb_next  # start at the script, as Python does
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
    finally:
        if options.stats:
            minipy.get_global_policy().show_op_stat()


if __name__ == "__main__":
    _main()
