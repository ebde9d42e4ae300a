"""The manual's pages, and the little of Markdown that their checks need."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VRK_BUILD_DIR", ROOT / "build"))
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.md")])

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(text):
    """Each fenced block, as its language and its text."""
    return FENCE.findall(text)


def prose(text):
    return FENCE.sub("", text)


def code_spans(text):
    return re.findall(r"`([^`]+)`", prose(text))


def links(text):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(text)))


def anchors(text):
    """The fragments that lead to its headings, by GitHub's rule."""
    titles = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    titles = (re.sub(r"\]\([^)]*\)", "", title).lower() for title in titles)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def section(text, title):
    return text.split(f"\n## {title}\n")[1].split("\n## ")[0]


def rows(text):
    """The cells of each table row that begins with code."""
    lines = re.findall(r"^\| (\[?`.*) \|$", text, re.MULTILINE)
    return [line.split(" | ") for line in lines]
