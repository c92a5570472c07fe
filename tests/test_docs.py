"""The manual: its examples run and print what it shows, its links work, and it is complete."""

import contextlib
import importlib
import inspect
import io
import re
import runpy
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import tmleformula

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.S)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    yield
    pyplot.close("all")


def words(text):
    """The super learner's trees differ between versions of scikit-learn, and so does its row."""
    return re.sub(r"(?m)^(  Super learner) .*", r"\1", text).split()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_print_what_the_page_shows(page):
    names = {"__name__": "__main__"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert not shown or words(printed.getvalue()) == words(shown)


@each_page
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text("utf-8")):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [*tmleformula.__all__, *inspect.signature(tmleformula.tmle).parameters]
    names += inspect.signature(tmleformula.tmle_did).parameters
    names += inspect.signature(tmleformula.tmle_longitudinal).parameters
    for public in (getattr(tmleformula, name) for name in tmleformula.__all__):
        if inspect.isclass(public):
            names += [name for name in vars(public) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


def test_the_thresholds_are_the_codes():
    page = (ROOT / "docs" / "method" / "thresholds.md").read_text("utf-8")
    rows = re.findall(r"([\d.,]+) \| \[`(\w+)`\]\(\.\./\.\./(.+)\.py\)", page)
    assert len(rows) == page.count("\n| ") - 1
    for value, name, path in rows:
        constant = getattr(importlib.import_module(path.replace("/", ".")), name)
        assert float(value.replace(",", "")) == pytest.approx(constant, rel=0.002), name


def test_quickstart(capsys):
    runpy.run_path(ROOT / "docs" / "examples" / "quickstart.py")
    assert capsys.readouterr().out in (ROOT / "README.md").read_text("utf-8")


def test_the_pension_analysis(tmp_path):
    runpy.run_path(ROOT / "docs" / "examples" / "pension.py")
    assert re.search(r"e401k.*8\.283.*10\.609", (tmp_path / "pension.tex").read_text())
    assert len(list(tmp_path.glob("*.png"))) == 5
