"""The manual leads only to pages, headings and source files that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links_of(page):
    """List a page's relative links, each as the file and the anchor that it leads to."""
    links = []
    for target in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose_of(page)):
        path, _, anchor = target.partition("#")
        links.append(((page.parent / path).resolve() if path else page, anchor))
    return links


def anchors_of(page):
    """Make the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_anchors_resolve(page):
    for file, anchor in links_of(page):
        assert file.exists()
        if anchor:
            assert anchor in anchors_of(file), file


@each_page
def test_named_source_files_exist(page):
    files = re.findall(r"`((?:bpfkit|playbooks|roles|tests)/[\w/]+\.(?:py|yml))`", prose_of(page))
    packages = re.findall(r"`(bpfkit/[\w/]+/)`", prose_of(page))
    assert [path for path in files + packages if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {file for file, _ in links_of(README)} == {README}
