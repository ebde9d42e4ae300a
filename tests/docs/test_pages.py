"""The manual's links, and its lists of calls, commands and settings, against the code."""

import inspect
import re
import subprocess
import sys
import unittest

from manual import BUILD, PAGES, ROOT, anchors, blocks, code_spans, links, read, rows, section

HEADERS = "".join(map(read, ROOT.glob("include/vramkeep/*.h")))
USER_PAGES = [page for page in PAGES if ROOT / "src" not in page.parents]


def vramkeep(*arguments):
    return subprocess.check_output([BUILD / "vramkeep", *arguments], text=True)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


COMMANDS = re.findall(r"^  ([a-z]+) ", vramkeep("--help"), re.MULTILINE)
FLAGS = {name: flags_in(vramkeep(name, "--help")) for name in COMMANDS}


def listed_in_reference(title):
    table = rows(section(read("docs/reference.md"), title))
    return [name for row in table for name in code_spans(row[0])]


def code_of(page):
    """Each code span, and each line of a fenced block."""
    text = read(page)
    return code_spans(text) + [line for _, code in blocks(text) for line in code.split("\n")]


class Pages(unittest.TestCase):
    maxDiff = None

    def test_links_lead_to_files_and_headings(self):
        broken = []
        for page in PAGES:
            for link in links(read(page)):
                name, _, anchor = link.partition("#")
                target = page.parent / name if name else page
                if "://" not in link and (
                    not target.exists() or (anchor and anchor not in anchors(read(target)))
                ):
                    broken.append(f"{page.name}: {link}")
        self.assertEqual(broken, [])

    def test_the_readme_links_to_every_page(self):
        linked = {link.partition("#")[0] for link in links(read("README.md"))}
        self.assertEqual({f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - linked, set())

    def test_the_files_that_pages_name_exist(self):
        path = re.compile(r"(src|tests|scripts|include|examples|bench|docs)/[\w./*-]+")
        named = {m[0] for page in PAGES for code in code_of(page) if (m := path.match(code))}
        self.assertTrue(named)
        self.assertEqual([name for name in named if not any(ROOT.glob(name.rstrip("/")))], [])

    def test_the_c_names_that_pages_use_are_public(self):
        name = re.compile(r"\b(?:vrk|VRK)_\w*[^\W_]\b(?!\*)")
        pages = (page for page in USER_PAGES if page.name != "CONTRIBUTING.md")
        used = {word for page in pages for word in name.findall(read(page))}
        of_the_tests = {"VRK_TEST", "VRK_ALL_ROWS"}
        self.assertTrue(used)
        self.assertEqual(used - set(name.findall(HEADERS)) - of_the_tests, set())

    def test_the_reference_has_each_c_call_once(self):
        declared = re.findall(r"^VRK_API[^;]*?\b(vrk_\w+)\(", HEADERS, re.MULTILINE)
        self.assertCountEqual(listed_in_reference("C"), declared)

    def test_the_reference_has_each_python_name_once(self):
        sys.path.insert(0, str(ROOT / "src/adapters/python"))
        import vramkeep as module

        names = list(module.__all__)
        for kind in module.Pool, module.Scope:
            members = (name for name, _ in inspect.getmembers(kind) if name[0] != "_")
            names += [f"{kind.__name__}.{name}" for name in members]
        self.assertCountEqual(listed_in_reference("Python"), names)

    def test_the_reference_has_each_command_once(self):
        self.assertCountEqual(listed_in_reference("Commands"), COMMANDS)

    def test_the_flags_that_pages_use_exist(self):
        used = [
            (page.name, match[1], flag)
            for page in USER_PAGES
            for code in code_of(page)
            for match in re.finditer(r"vramkeep ([a-z]+) (.*?)(?:-- |[#)|;]|$)", code)
            for flag in flags_in(match[2]) - {"--help"}
        ]
        self.assertTrue(used)
        self.assertEqual([use for use in used if use[2] not in FLAGS.get(use[1], ())], [])

    def test_each_flag_is_on_its_commands_page_and_in_the_man_page(self):
        man_page = (BUILD / "vramkeep.1").read_text().replace("\\-", "-")
        for row in rows(section(read("docs/reference.md"), "Commands")):
            (command,), (link,) = code_spans(row[0]), links(row[0])
            with self.subTest(command):
                page = read("docs/" + link.partition("#")[0])
                self.assertEqual(FLAGS[command] - flags_in(page), set())
                entry = man_page.split(f".SS vramkeep {command} ")[1].split("\n.S")[0]
                self.assertEqual(FLAGS[command], flags_in(entry))

    def test_the_settings_have_each_key_once_with_its_default(self):
        tables = read("docs/settings.md").split("\n## Spelling\n")[0]
        listed = [(*code_spans(row[0]), *code_spans(row[1])) for row in rows(tables)]
        printed = [tuple(line.split()) for line in vramkeep("config").splitlines()]
        self.assertCountEqual(listed, printed)

    def test_the_settings_mark_the_keys_that_cannot_change(self):
        declared = re.findall(r'X\(\w+, \w+, "(\w+)"([^)]*)\)', read("src/config/settings.h"))
        self.assertCountEqual(
            re.findall(r"`(\w+)` †", read("docs/settings.md")),
            [key for key, traits in declared if ".at_start = true" in traits],
        )

    def test_the_settings_that_pages_export_are_accepted(self):
        variable = re.compile(r"VRAMKEEP_ALLOC_CONF=(?:\$VRAMKEEP_ALLOC_CONF,)?(\S+)")
        examples = {text for page in PAGES for text in variable.findall("\n".join(code_of(page)))}
        self.assertTrue(examples)
        for text in examples:
            run = subprocess.run([BUILD / "vramkeep", "config", text], capture_output=True)
            self.assertEqual(run.returncode, 0, run.stderr)

    def test_every_statistic_is_described(self):
        names = re.findall(r"^    X\((\w+), .*\"", read("include/vramkeep/stats.h"), re.MULTILINE)
        self.assertTrue(names)
        self.assertEqual(set(names) - set(code_spans(read("docs/statistics.md"))), set())


if __name__ == "__main__":
    unittest.main()
