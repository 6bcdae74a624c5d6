"""The manual's links, in the checkout and as installed, and the pages that the source names."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from rig import DOC, ROOT, run

# The plug-in gives each heading the anchor that GitHub would.
MARKDOWN = MarkdownIt().enable("table").use(anchors_plugin, max_level=6)


class Page(HTMLParser):
    """A page's links and anchors, read from its HTML so that inline `<img>` tags count too."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: list[str] = []
        self.feed(MARKDOWN.render(path.read_text()))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if value and name in ("href", "src")]
        self.anchors += [value for name, value in attrs if value and name == "id"]


def tracked(root: Path, pattern: str) -> list[Path]:
    names = run("git", "ls-files", "-z", pattern, cwd=root).decode().split("\0")
    return [root / name for name in names if (root / name).is_file()]


def dead_links(root: Path, pages: Iterable[Path]) -> Iterator[str]:
    """The links that lead to no file under `root`, or to no heading. URLs are not followed."""
    read = cache(Page)
    for page in pages:
        for link in read(page).links:
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            target = (page.parent / unquote(url.path) if url.path else page).resolve()
            alive = target.exists() and target.is_relative_to(root.resolve())
            if alive and url.fragment and target.suffix == ".md":
                alive = unquote(url.fragment) in read(target).anchors
            if not alive:
                yield f"{page.relative_to(root)}: {link}"


def dead_mentions(root: Path) -> Iterator[str]:
    """The pages under docs/ that a tracked file names, and that do not exist."""
    for file in tracked(root, "*"):
        for name in re.findall(r"\bdocs/[\w./-]+\.md\b", file.read_text(errors="replace")):
            if not (root / name).is_file():
                yield f"{file.relative_to(root)}: {name}"


def test_links_in_the_checkout():
    pages = tracked(ROOT, "*.md")
    assert ROOT / "docs/tutorial.md" in pages
    assert list(dead_links(ROOT, pages)) == []


def test_links_as_installed():
    pages = list(DOC.rglob("*.md"))
    manual = {page.relative_to(ROOT) for page in [ROOT / "README.md", *tracked(ROOT, "docs/*.md")]}
    assert manual <= {page.relative_to(DOC) for page in pages}
    assert list(dead_links(DOC, pages)) == []


def test_the_readme_lists_every_page():
    linked = {ROOT / urlsplit(link).path for link in Page(ROOT / "README.md").links}
    assert set(tracked(ROOT, "docs/*.md")) - linked == set()


def test_pages_that_the_source_names_exist():
    assert list(dead_mentions(ROOT)) == []


def test_dead_links_are_found(tmp_path):
    root = tmp_path / "manual"
    root.mkdir()
    (tmp_path / "outside.md").touch()
    (root / "b.md").write_text("# The `--flag`'s use\n\n```\n# comment\n```\n")
    (root / "a.md").write_text(
        "# Top\n\n"
        "[ok](b.md) [ok](b.md#the---flags-use) [ok](#top) `[code](none.md)`\n\n"
        "[1](none.md) [2](b.md#comment) [3](#bottom) [4](../outside.md)\n\n"
        '| Table |\n|---|\n| ![5](none.svg) |\n\n<img src="none.png">\n'
    )
    dead = ["none.md", "b.md#comment", "#bottom", "../outside.md", "none.svg", "none.png"]
    assert list(dead_links(root, [root / "a.md"])) == [f"a.md: {link}" for link in dead]


def test_dead_mentions_are_found(tmp_path):
    here, gone = Path("docs", "here.md"), Path("docs", "guides", "gone.md")
    (tmp_path / "docs").mkdir()
    (tmp_path / here).touch()
    (tmp_path / "main.rs").write_text(f"//! See {here}, and `{gone}`.\n")
    run("git", "init", cwd=tmp_path)
    run("git", "add", ".", cwd=tmp_path)
    assert list(dead_mentions(tmp_path)) == [f"main.rs: {gone}"]
