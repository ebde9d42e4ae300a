"""`vramkeep observe` as a user runs it, on whichever torch this Python finds.

CI has the one in standin/, and check_real_packages.py brings the real one. VRK_BUILD is the build
folder; without it, the command and the module are those that pip installed beside this Python."""

import csv
import importlib.util
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

MIB = 1 << 20
BUILD = os.environ.get("VRK_BUILD")
COMMAND = Path(BUILD or Path(sys.executable).parent, "vramkeep")
IS_REAL = bool(importlib.util.find_spec("torch").submodule_search_locations)
CURE = "export PYTORCH_CUDA_ALLOC_CONF="

# On a device of 1 GiB, a small tensor pins a large segment.
PRELUDE = """\
import os, sys, torch

def empty(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

def fragment():
    empty(700)
    return empty(30)

def train():
    kept = fragment()
    return kept, empty(800)

"""


class ObserveTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="a job ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.variables = {**os.environ, "FAKE_CUDA_CAPACITY": "1G"}

    def add_path(self, folder):
        paths = filter(None, [str(folder), self.variables.get("PYTHONPATH")])
        self.variables["PYTHONPATH"] = ":".join(paths)

    def script(self, text, prelude=PRELUDE):
        (self.folder / "train.py").write_text(prelude + textwrap.dedent(text))
        return [sys.executable, "train.py"]

    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        job = subprocess.Popen(command, cwd=self.folder, env=self.variables, text=True, **pipes)
        self.addCleanup(job.__exit__, None, None, None)
        self.addCleanup(job.kill)
        return job

    def finish(self, *command, status=0):
        job = self.start(*command)
        out, err = job.communicate(timeout=200)
        self.assertEqual(job.returncode, status, err)
        return out, err

    def observe(self, text, *flags, status=0):
        return self.finish(COMMAND, "observe", *flags, "--", *self.script(text), status=status)

    def saved(self, suffix="pickle"):
        return sorted(self.folder.rglob(f"vramkeep-oom*.{suffix}"))

    def history(self):
        (path,) = self.saved()
        return pickle.loads(path.read_bytes())["device_traces"][0]

    def assert_diagnosed(self, text, times=1):
        self.assertEqual(len(re.findall(r"Cause: .*(?:ragment|pieces)", text)), times, text)
        self.assertEqual(text.count(CURE), times, text)
        self.assertNotIn("warning: cannot", text)
        self.assertEqual((len(self.saved()), len(self.saved("html"))), (times, times))

    def test_the_line_that_it_prints_cures_the_job(self):
        text = "train(); print('finished')"
        _, err = self.observe(text, status=1)
        self.assert_diagnosed(err)
        self.assertLess(err.index("OutOfMemoryError"), err.index("vramkeep:"))
        self.assertTrue("train.py" in self.saved("html")[0].read_text())
        line = next(line for line in err.splitlines() if CURE in line)
        again = f'{line}; "$@"', "sh", COMMAND, "observe", *self.script(text)
        out, err = self.finish("sh", "-c", *again)
        self.assertEqual(out, "finished\n")
        self.assertNotIn("vramkeep:", err)

    def test_top_shows_pytorchs_own_figures(self):
        text = """
            def report():
                print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), flush=True)
                input()
            kept = [fragment()]
            report()
            kept.append(empty(100))
            try:
                empty(900)
            except torch.cuda.OutOfMemoryError:
                report()
        """
        job = self.start(COMMAND, "observe", *self.script(text))
        top = COMMAND, "top", "--pid", str(job.pid)
        keys = "allocated_bytes", "reserved_bytes", "fragmented_bytes", "cached_bytes", "ooms"
        for ooms, mib in enumerate((30, 130)):
            allocated, reserved = map(int, job.stdout.readline().split())
            self.assertEqual((allocated, reserved), (mib * MIB, 700 * MIB))
            wanted = [[allocated, reserved, reserved - allocated, reserved - allocated, ooms]]
            for _ in range(100):
                rows = json.loads(self.finish(*top, "--json")[0])["processes"]
                if (shown := [[row[key] for key in keys] for row in rows]) == wanted:
                    break
                time.sleep(0.1)
            self.assertEqual(shown, wanted)
            self.assertEqual(rows[0]["peak_allocated_bytes"], 700 * MIB)
            metrics, _ = self.finish(*top, "--prometheus", "-", "--csv", "log.csv", "--count", "1")
            self.assertRegex(metrics, rf"vramkeep_process_allocated_bytes\{{.*\}} {allocated}\n")
            *_, logged = csv.DictReader((self.folder / "log.csv").read_text().splitlines())
            self.assertEqual(int(logged["fragmented_bytes"]), reserved - allocated)
            print(file=job.stdin, flush=True)

    def test_errors_that_the_program_survives_cost_no_snapshot(self):
        search = """
            torch.cuda.memory._snapshot = lambda: os._exit(9)
            for mib in range(1400, 0, -2):
                try:
                    empty(mib)
                    break
                except torch.cuda.OutOfMemoryError:
                    pass
        """
        self.assertNotIn("vramkeep", self.observe(search)[1])
        self.assertEqual(self.saved(), [])

    def test_nor_do_they_count_against_the_cure(self):
        text = """
            try:
                empty(5000)
            except torch.cuda.OutOfMemoryError:
                pass
            train()
        """
        self.assert_diagnosed(self.observe(text, status=1)[1])

    def test_an_error_is_diagnosed_however_it_ends_the_work(self):
        endings = {
            "try: train()\nexcept RuntimeError: pass\nsys.exit(7)": 7,
            "try: train()\nexcept RuntimeError as e: empty(10); raise KeyError from e": 1,
            "sys.excepthook = lambda *_: print('theirs')\ntrain()": 1,
            "import threading\nt = threading.Thread(target=train)\nt.start()\nt.join()": 0,
            "import multiprocessing as m\np = m.get_context('fork').Process(target=train)\n"
            "p.start()\np.join()": 0,
        }
        for text, status in endings.items():
            with self.subTest(text):
                self.setUp()
                out, err = self.observe(text, status=status)
                self.assert_diagnosed(err)
                self.assertEqual("theirs" in out, "theirs" in text)

    def test_a_program_that_does_no_more_after_its_error_is_diagnosed_as_it_waits(self):
        text = """
            try:
                train()
            except torch.cuda.OutOfMemoryError:
                input()
        """
        job = self.start(COMMAND, "observe", *self.script(text))
        deadline = time.monotonic() + 100
        while not self.saved("html") and time.monotonic() < deadline:
            time.sleep(0.1)
        self.assertTrue(self.saved("html"))
        self.assert_diagnosed(job.communicate("\n", timeout=100)[1])

    @unittest.skipIf(IS_REAL, "the real one has threads of its own, which would take the signal")
    def test_its_thread_takes_no_signal_from_the_start(self):
        text = """
            import signal, time
            sys.setswitchinterval(100)
            empty(10)
            print(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]) or "none", end="")
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(0.2)
            signal.sigwait([signal.SIGUSR1])
        """
        self.assertEqual(self.observe(text)[0], "none")

    def test_a_program_may_wait_for_all_its_threads(self):
        text = "import threading; empty(10); print(threading.active_count())"
        self.assertEqual(self.observe(text)[0], "1\n")

    def test_an_allocator_that_calls_python_is_not_deadlocked(self):
        """No counter may be read once there is one, whenever it was made."""
        make = "plugin = torch.cuda.memory.CUDAPluggableAllocator('libc.so.6', 'malloc', 'free')\n"
        start = "import vramkeep; vramkeep.observe()\n"
        watch = "torch._C._cuda_memoryStats = lambda _: os._exit(9)\nimport time; time.sleep(0.5)"
        if BUILD:
            self.add_path(Path(BUILD, "python"))
        for text, status in (
            (start + "empty(10)\n" + watch.replace("0.5", "100"), 9),
            (start + "empty(10)\n" + make + watch, 0),
            (make + start + "empty(10)\n" + watch, 0),
        ):
            with self.subTest(text):
                self.finish(*self.script(text), status=status)

    def test_a_caught_error_is_diagnosed_on_request(self):
        text = """
            kept = fragment()
            for _ in range(3):
                try:
                    empty(800)
                except torch.cuda.OutOfMemoryError:
                    empty(10)
            os._exit(0)
        """
        self.assert_diagnosed(self.observe(text, "--caught")[1])

    def test_the_history_is_bounded_and_goes_where_it_is_told(self):
        text = "os.chdir('/')\nfor _ in range(100): empty(700)\ntrain()"
        flags = "--events", "50", "--no-stacks", "-o", "out"
        self.assert_diagnosed(self.observe(text, *flags, status=1)[1])
        self.assertEqual(self.saved()[0].parent.name, "out")
        self.assertIn(len(self.history()), range(45, 51))
        self.assertFalse(any(event.get("frames") for event in self.history()))

    def test_the_programs_own_history_is_left_as_it_is(self):
        text = """
            torch.cuda.memory._record_memory_history(max_entries=20)
            for _ in range(100): empty(700)
            train()
        """
        self.observe(text, status=1)
        self.assertLessEqual(len(self.history()), 20)

    def test_each_rank_has_its_files(self):
        if IS_REAL:
            # The ranks leave together, or torchrun would end the slower one.
            self.script("""
                import atexit, glob, time
                @atexit.register
                def wait():
                    while len(glob.glob("*.html")) < 2:
                        time.sleep(0.1)
                train()
            """)
            launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
            place = "--master-addr=127.0.0.1", f"--master-port={20000 + os.getpid() % 10000}"
            command = *launcher, *place, "train.py"
        else:
            command = "sh", "-c", 'RANK=0 "$@" & RANK=1 "$@"; wait; exit 1', "sh"
            command = *command, *self.script("train()")
        _, err = self.finish(COMMAND, "observe", *command, status=1)
        self.assertEqual([path.name.split("-")[2] for path in self.saved()], ["rank0", "rank1"])
        self.assertEqual(len(self.saved("html")), 2)
        self.assertIn("vramkeep: rank 1: Cause:", err)

    def test_forked_children_say_nothing_of_their_parents_error(self):
        text = """
            kept = fragment()
            try:
                empty(800)
            except torch.cuda.OutOfMemoryError:
                pass
            if not os.fork():
                sys.exit()
            os.wait()
            if hasattr(torch, "utils"):
                assert sum(torch.utils.data.DataLoader(range(100), num_workers=2)) == 4950
        """
        self.assert_diagnosed(self.observe(text)[1])

    @unittest.skipUnless(importlib.util.find_spec("ipykernel"), "it needs ipykernel")
    def test_a_notebook_is_told_in_the_cell_that_failed(self):
        self.variables["JUPYTER_RUNTIME_DIR"] = self.variables["IPYTHONDIR"] = str(self.folder)
        cells = PRELUDE, "train()", "print('next')"
        driver = f"""
            from jupyter_client import KernelManager
            kernel = KernelManager(transport="ipc", ip="kernel")
            kernel.start_kernel()
            client = kernel.client()
            client.start_channels()
            client.wait_for_ready(timeout=100)
            for cell in {cells!r}:
                show = lambda message: print(message["content"].get("text", ""), end="")
                client.execute_interactive(cell, output_hook=show, timeout=100)
                print("<end>")
            kernel.shutdown_kernel()
        """
        out, _ = self.finish(COMMAND, "observe", *self.script(driver, prelude=""))
        self.assert_diagnosed(out.split("<end>")[1])

    def test_one_call_does_the_same_from_inside(self):
        if BUILD:
            self.add_path(Path(BUILD, "python"))
        call = "import sys, vramkeep; vramkeep.observe()\n"
        before = call + "assert 'torch' not in sys.modules\n" + PRELUDE
        for launcher, prelude in (
            ((), before),
            ((), PRELUDE + "empty(700)\n" + call),
            ((COMMAND, "observe"), before),
        ):
            with self.subTest(prelude):
                _, err = self.finish(*launcher, *self.script("train()", prelude), status=1)
                self.assert_diagnosed(err)
                for path in *self.saved(), *self.saved("html"):
                    path.unlink()

    def test_a_program_finds_python_as_it_would_alone(self):
        (self.folder / "site").mkdir()
        theirs = "import sys; sys.ran = getattr(sys, 'ran', '') + 'theirs'"
        (self.folder / "site/sitecustomize.py").write_text(theirs)
        text = """
            import importlib.util, sys
            print(sys.ran, sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", "")[-20:])
            assert importlib.util.find_spec("torch")
            assert not {"torch", "ctypes", "vramkeep"} & set(sys.modules)
            import torch
            assert not torch.cuda.is_initialized()
            print(len(sys.meta_path), sys.excepthook)
            assert "libvramkeep" not in open("/proc/self/maps").read()
        """
        self.add_path(self.folder / "site")
        command = self.script(text, prelude="")
        alone = self.finish(*command)
        self.assertIn("theirs", alone[0])
        self.assertEqual(self.finish(COMMAND, "observe", *command), alone)
        self.assert_diagnosed(self.observe("train()", status=1)[1])

    @unittest.skipIf(BUILD, "only pip installs the file that does this")
    def test_a_launcher_may_replace_pythonpath(self):
        replaced = "env", f"PYTHONPATH={self.variables.get('PYTHONPATH', '')}"
        _, err = self.finish(COMMAND, "observe", *replaced, *self.script("train()"), status=1)
        self.assert_diagnosed(err)

    def test_signals_and_the_exit_status_are_the_programs(self):
        self.observe("empty(10); sys.exit(42)", status=42)
        # A shell's background job ignores SIGINT, and so would its children.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Python misses a signal that comes just before a blocking call, so these calls are short.
        text = "import time; empty(10); print(flush=True)\nwhile True: time.sleep(0.05)"
        for number in signal.SIGTERM, signal.SIGINT:
            job = self.start(COMMAND, "observe", *self.script(text))
            job.stdout.readline()
            job.send_signal(number)
            self.assertEqual(job.wait(100), -number)
        shown = "sh", "-c", "grep SigIgn /proc/self/status; echo $LC_CTYPE"
        self.variables["LC_ALL"] = self.variables["LC_CTYPE"] = self.variables["LANG"] = ""
        self.assertEqual(self.finish(COMMAND, "observe", *shown), self.finish(*shown))

    def test_its_own_troubles_never_fail_the_job(self):
        text = """
            os.rmdir("out")
            open("out", "w").close()
            try:
                train()
            except torch.cuda.OutOfMemoryError:
                print("went on")
        """
        out, err = self.observe(text, "--caught", "-o", "out")
        self.assertEqual(out, "went on\n")
        self.assertIn("vramkeep: warning: cannot", err)
        out, err = self.observe("del torch._C._cuda_isHistoryEnabled; empty(10); print('went on')")
        self.assertEqual(out, "went on\n")
        self.assertIn("vramkeep: warning: cannot observe", err)

    def test_bad_input_is_refused_before_the_program_starts(self):
        (self.folder / "file").touch()
        for arguments, cause in (
            ((), "missing"),
            (("/no/such",), "cannot run /no/such"),
            (("--events", "1e5", "echo"), "whole number"),
            (("--events", "0", "echo"), "whole number"),
            (("-o", "file", "echo"), "Not a directory"),
            (("-o", "no/such", "echo"), "No such file"),
        ):
            out, err = self.finish(COMMAND, "observe", *arguments, status=2)
            self.assertEqual(out, "")
            self.assertIn(cause, err)


if __name__ == "__main__":
    unittest.main()
