"""Every relative link in the documentation has a target."""

import re

import pytest
from support.harness import ROOT

PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def read_prose(path):
    return re.sub(r"^ *```.*?^ *```", "", path.read_text(), flags=re.M | re.S)


def list_anchors(path):
    """Returns the anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.+)", read_prose(path), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    page_path = ROOT / page
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page_path)):
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path)):
            broken_links.append(link)
    assert broken_links == []
