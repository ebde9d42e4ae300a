"""Follows the README and the tutorial as a reader would, and compiles every whole program."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from manual import BUILD, PAGES, ROOT, blocks, read

CUDA_HEADERS = os.environ.get("VRK_CUDA_HEADERS")


def apply_diff(source, diff):
    """Blank lines part the changes. The old lines of each must stand in the source just once."""
    for change in diff.strip("\n").split("\n\n"):
        lines = change.split("\n")
        old, new = ("".join(f"\n{x[1:]}" for x in lines if x[0] != other) for other in "+-")
        if source.count(old + "\n") != 1:
            raise AssertionError(f"these lines are not in the program just once:{old}")
        source = source.replace(old + "\n", new + "\n")
    return source


def matches(shown, printed):
    """Lines may be wrapped anywhere, and "..." stands for any text."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(printed.split()))


class Reader:
    """Works in a folder that looks like a built checkout. Exported variables last."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.exports = ""
        self.program = None
        self.commands = 0
        (self.folder / "build").symlink_to(BUILD)
        for name in "include", "examples":
            (self.folder / name).symlink_to(ROOT / name)

    def follow(self, page):
        for language, text in blocks(page):
            if name := re.match(r"/\* (\w+\.c) \*/\n", text):
                self.program = self.folder / name[1]
                self.program.write_text(text)
            elif language == "diff":
                self.program.write_text(apply_diff(self.program.read_text(), text))
            elif language == "console":
                for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                    self.type(*step.split("\n", 1))

    def type(self, command, shown):
        printed = subprocess.run(
            ["bash", "-c", self.exports + command],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        ).stdout
        if not matches(shown, printed):
            raise AssertionError(f"$ {command}\nThe page shows:\n{shown}It printed:\n{printed}")
        self.commands += 1
        if command.startswith("export "):
            self.exports += command + "\n"


def follow(page):
    """Gives the number of commands that were run."""
    with tempfile.TemporaryDirectory() as folder:
        reader = Reader(folder)
        reader.follow(page)
        return reader.commands


class Snippets(unittest.TestCase):
    def test_the_readme(self):
        self.assertGreater(follow(read("README.md")), 0)

    def test_the_tutorial(self):
        self.assertGreater(follow(read("docs/tutorial.md")), 0)

    def test_the_example_of_tune(self):
        on_path = "```console\n$ export PATH=$PWD/build:$PATH\n```\n"
        self.assertGreater(follow(on_path + read("docs/tuning.md")), 1)

    def test_a_page_that_has_gone_stale_fails(self):
        for right, wrong in [
            ("Cause: fragmentation", "Cause: a leak"),
            ("+        check(vrk_free(scratch));", "+        check(vrk_fre(scratch));"),
            ("-#include <cuda_runtime.h>", "-#include <cuda.h>"),
        ]:
            with self.subTest(wrong), self.assertRaises(AssertionError):
                follow(read("docs/tutorial.md").replace(right, wrong))

    def test_every_whole_program_compiles_with_no_warning(self):
        programs = [
            (page, text)
            for page in PAGES
            for language, text in blocks(read(page))
            if language == "c" and "int main(" in text
        ]
        self.assertTrue(programs)
        command = ["cc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
        command += ["-isystem", CUDA_HEADERS] if CUDA_HEADERS else []
        for page, text in programs:
            with self.subTest(page.name):
                if "#include <cuda" in text and not CUDA_HEADERS:
                    self.skipTest("this build has no CUDA headers")
                subprocess.run([*command, "-xc", "-"], input=text, text=True, check=True)


if __name__ == "__main__":
    unittest.main()
