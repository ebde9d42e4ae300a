"""The exit status of a test program, for each way that its cases can end."""

import subprocess
import sys
import unittest

PROGRAM = sys.argv.pop(1)


def run(*arguments, **variables):
    return subprocess.run([PROGRAM, *arguments], env=variables, capture_output=True, text=True)


class Verdicts(unittest.TestCase):
    def test_a_program_is_skipped_only_if_every_case_is(self):
        self.assertEqual(run(FIRST="skip", SECOND="skip").returncode, 77)
        self.assertEqual(run(FIRST="skip", SECOND="pass").returncode, 0)
        self.assertEqual(run(FIRST="pass", SECOND="skip").returncode, 0)

    def test_nothing_hides_a_failure(self):
        for bad in ("fail", "abort"):
            for other in ("pass", "skip"):
                self.assertEqual(run(FIRST=bad, SECOND=other).returncode, 1)
                self.assertEqual(run(FIRST=other, SECOND=bad).returncode, 1)

    def test_a_named_case_runs_alone(self):
        for how, status in (("pass", 0), ("fail", 1), ("skip", 77)):
            self.assertEqual(run(VRK_TEST="second", FIRST="abort", SECOND=how).returncode, status)

    def test_an_unknown_name_fails(self):
        result = run(VRK_TEST="third", FIRST="pass", SECOND="pass")
        self.assertEqual(result.returncode, 1)
        self.assertIn('"third", but no case has that name', result.stderr)

    def test_listing_runs_nothing(self):
        result = run("--list", FIRST="abort")
        self.assertEqual((result.returncode, result.stdout), (0, "first\nsecond\n"))


unittest.main()
