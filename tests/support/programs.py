"""What the tests that drive other programs share."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

BUILD = Path(os.environ["KILN_BUILD"])
SOURCE = Path(__file__).resolve().parents[2]
KILN = BUILD / "bin/kiln"


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def run(*words, status=0, timeout=120, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == status, f"{words}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def wait_for(what, condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return found


class WithFolder(unittest.TestCase):
    """Has a folder, and any servers, which last for all of its tests."""

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="kiln-")))

    def repository_of_the_tree(self):
        """A git repository of the files as they are now, committed or not."""
        copy = self.folder / "repository"
        listed = run(
            "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=SOURCE
        )
        for name in filter(None, listed.stdout.split("\0")):
            if (SOURCE / name).exists():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(SOURCE / name, copy / name)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=All"]):
            run(*git, *words, cwd=copy)
        return copy

    @classmethod
    def start(cls, *words):
        log = cls.folder / f"{Path(words[0]).name}.log"
        with log.open("w") as output:
            server = subprocess.Popen(words, stdout=output, stderr=output, cwd=cls.folder)

        def stop():
            if server.poll() is not None:
                print(f"{words[0]} ended early:\n{log.read_text()[-3000:]}")
            server.kill()
            server.wait()

        cls.addClassCleanup(stop)
