"""The manual's examples and the tutorials run.

The `python` blocks of a page share one namespace. A block that follows the line `<!-- needs: gpu -->` is left out
where there is no card; `mxnet`, `torch` and `jax` work alike.
"""

import importlib.util
import linecache
import os
import re
import sys
from pathlib import Path

import pytest
from engine_scope import using

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("tutorials/*.ipynb"))
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def is_available(engine):
    if engine in ("torch", "jax"):
        return importlib.util.find_spec(engine) is not None
    try:
        with using(engine):
            return True
    except pytest.skip.Exception:
        return False


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = type(sys)("page")
    monkeypatch.setitem(sys.modules, "page", module)  # dataclasses and pickle look a definition's module up
    text = page.read_text(encoding="utf-8")
    blocks = [block for block in BLOCK.finditer(text) if block[1] is None or is_available(block[1])]
    with using("numpy"):
        for block in blocks:
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's line
            lines = (padding + block[2]).splitlines(keepends=True)  # as a notebook keeps them, for `jit` to find
            monkeypatch.setitem(linecache.cache, str(page), (0, None, lines, str(page)))
            exec(compile(padding + block[2], str(page), "exec"), vars(module))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "tutorials/README.md"], ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = [link for link in re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", prose) if "://" not in link[0]]
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [
        (path, anchor) for path, anchor in targets if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
@pytest.mark.slow
def test_notebook_runs(path, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    # The kernel is started as `python`, which must be this environment's even if it was never activated.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3", resources=resources).execute()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_is_small_and_portable(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < 200_000
    assert not re.search(r"[\s\"'(]/(home|root|tmp|Users|work)/|site-packages", text)
