"""The manual's examples run, a page at a time, and its links lead somewhere."""

import ast
import inspect
import re
import shutil

import pytest

import turnloom
from turnloom import relay, testing, ui

from .support.corpus import ROOT

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "recordings" / "README.md",
    *ROOT.glob("examples/*/*.md"),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
async def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "recordings", tmp_path / "recordings")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples_in(page):
        result = eval(compile(example, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(result):
            await result


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{path}#{anchor}"


@pytest.mark.parametrize(
    ("module", "pages"),
    [(turnloom, "reference.md translation.md"), (testing, "testing.md"), (ui, "ui.md"), (relay, "relay.md")],
)
def test_each_modules_page_names_all_that_it_exports(module, pages):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages.split())
    assert [name for name in module.__all__ if not re.search(rf"`(\w+\.)?{name}\b", text)] == []
