"""prompt.py BUILD: runs the manual's transcript and other input through reel-prompt."""

import doctest
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import termios
import time
import unittest
from pathlib import Path

BUILD = Path(sys.argv.pop(1)).resolve()
WALK = Path(__file__).resolve().parents[4] / "docs/prompt.md"


class PromptTest(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.environment = os.environ | {
            "HOME": self.folder,
            "PATH": f"{BUILD}:{os.environ['PATH']}",
            "TERM": "xterm",
        }

    def run_command(self, command, typed=""):
        return subprocess.run(
            command,
            shell=True,
            input=typed,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )

    def assert_matches(self, wanted, got):
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        self.assertTrue(
            doctest.OutputChecker().check_output(wanted, got, flags), f"{wanted}\ngot:\n{got}"
        )

    def assert_transcript(self, transcript):
        typed = re.findall(r"^(?:reel> |  \.\.\. )(.*\n)", transcript, re.MULTILINE)
        done = self.run_command("reel-prompt --echo", "".join(typed))
        wanted, got = (
            re.split(r"^reel> ", text, flags=re.MULTILINE) for text in (transcript, done.stdout)
        )
        for one, other in zip(wanted, got, strict=False):
            self.assert_matches(one, other)
        self.assertEqual(len(wanted), len(got), done.stdout)
        self.assertEqual(done.returncode, 1 if "error: " in transcript else 0)

    def test_the_manual(self):
        blocks = re.findall(r"^```(\w+)\n(.*?)^```", WALK.read_text(), re.MULTILINE | re.DOTALL)
        self.assert_transcript("".join(text for kind, text in blocks if kind == "text"))
        shell = "".join(text for kind, text in blocks if kind == "console")
        commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", shell, re.MULTILINE)
        self.assertTrue(commands)
        for command, wanted in commands:
            done = self.run_command(command)
            self.assertEqual(done.returncode, 0, done.stdout)
            self.assert_matches(wanted, done.stdout)

    def test_errors_leave_the_state_whole(self):
        self.assert_transcript(Path(__file__).with_name("errors.txt").read_text())

    def test_a_script_from_windows(self):
        done = self.run_command("reel-prompt", "\ufeffint a = 1 +\r\n2;\r\na")
        self.assertEqual((done.stdout, done.returncode), ("3\n", 0))
        done = self.run_command("reel-prompt", "ones({2\n")
        self.assertEqual(
            (done.stdout, done.returncode), ("error: the input ends inside a statement\n", 1)
        )

    def test_a_terminal(self):
        terminal_side = pty.fork()
        if terminal_side[0] == 0:
            os.execve(BUILD / "reel-prompt", ["reel-prompt"], self.environment)
        process, terminal = terminal_side

        def answer(typed, wanted):
            os.write(terminal, typed.encode())
            seen = ""
            while not re.search(wanted, seen, re.DOTALL):
                self.assertTrue(select.select([terminal], [], [], 120)[0], seen)
                seen += os.read(terminal, 4096).decode()
            # The prompt shows just before the editor takes the terminal, and a Ctrl-D is lost then.
            deadline = time.monotonic() + 120
            while wanted.endswith(" ") and termios.tcgetattr(terminal)[3] & termios.ICANON:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.01)

        answer("", "reel> ")
        answer("int kept = 6;\r", "\nreel> ")
        answer("kept * 8\x7f7\r", "\n42\r\nreel> ")
        answer("\x1b[A\x01-\r", "\n-42\r\nreel> ")
        answer("(kept +\r", r"\.\.\. ")
        answer("\x03", "reel> ")
        answer('{ puts("go" "ing"); for (;;) exp(ones({9})); }\r', "going")
        answer("\x03", "interrupted.*reel> ")
        answer("kept\r", "\n6\r\nreel> ")
        os.write(terminal, b"\x04")
        self.assertEqual(os.waitpid(process, 0)[1], 0)
        self.assertIn("kept", Path(self.folder, ".reel_history").read_text())


unittest.main()
