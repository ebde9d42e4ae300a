"""scripts/check_layers.py, on small trees."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECKER = Path(__file__).resolve().parents[2] / "scripts" / "check_layers.py"


class Layers(unittest.TestCase):
    def faults(self, files):
        with tempfile.TemporaryDirectory() as root:
            for name, text in files.items():
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).write_text(text)
            run = subprocess.run([sys.executable, CHECKER, root], capture_output=True, text=True)
        self.assertEqual((run.returncode, run.stderr), (1 if run.stdout else 0, ""))
        return run.stdout.replace(root + "/", "")

    def may_include(self, name, header):
        return not self.faults({name: f'#include "{header}"\n', header: ""})

    def test_each_layer_sees_only_those_before_it(self):
        order = "base config heap format driver cache record diagnose debug api adapters tools"
        for earlier, later in zip(order.split(), order.split()[1:]):
            self.assertTrue(self.may_include(f"{later}/a.c", f"{earlier}/allocator.h"))
            self.assertFalse(self.may_include(f"{earlier}/a.c", f"{later}/allocator.h"))

    def test_the_cache_is_closed(self):
        for header, allowed, refused in [
            ("cache/inspect.h", "record/a.c", "heap/a.c"),
            ("cache/types.h", "cache/order/a.c", "api/a.c"),
            ("cache/fast_path.h", "api/a.c", "debug/a.c"),
            ("cache/fast_path.h", "tools/replay/a.c", "tools/replay_more/a.c"),
            ("cache/restore.h", "tools/replay/a.c", "api/a.c"),
            ("cache/order/quarantine.h", "debug/a.c", "diagnose/a.c"),
            ("cache/supply/pages.h", "cache/free.c", "cache/order/a.c"),
        ]:
            self.assertTrue(self.may_include(allowed, header), (allowed, header))
            self.assertFalse(self.may_include(refused, header), (refused, header))

    def test_every_spelling_of_an_include_counts(self):
        for line in ('#include "../api/b.h"', "#include <api/b.h>", ' # include"base/../api/b.h"'):
            self.assertEqual(
                self.faults({"base/a.c": f"/* one\n two */\n{line}\n", "api/b.h": ""}),
                "base/a.c:3: may not include api/b.h: api is a later layer than base\n",
            )

    def test_comments_and_outside_headers_do_not(self):
        text = '/*\n#include "api/b.h"\n*/\n#include <stdio.h>\n#include "generated.h"\n'
        self.assertEqual(self.faults({"base/a.c": text, "api/b.h": ""}), "")

    def test_a_new_folder_needs_a_place_in_the_table(self):
        self.assertIn("extras/a.c: is in no layer", self.faults({"extras/a.c": ""}))

    def test_two_structs_of_one_name(self):
        for again in (
            "struct row\n{ int b; };",
            "typedef struct { struct { int c; } b; } row;",
            "union __attribute__((packed)) row { int b; };",
        ):
            self.assertEqual(
                self.faults({"api/a.c": "typedef struct row { int a; } row;", "base/b.c": again}),
                "base/b.c:1: struct row is also defined at api/a.c:1\n",
            )

    def test_a_mention_is_no_definition(self):
        mentions = """typedef struct row row; /* struct row { */ char *a = "struct row {";
            struct row *next(void) { return &(struct row){0}; } struct { int a; } row_too;"""
        self.assertEqual(
            self.faults({"api/a.c": "struct row { int a; };", "api/b.c": mentions}), ""
        )


unittest.main()
