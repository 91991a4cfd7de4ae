"""Builds the wheel from a git URL, and runs tests/python against it where PyTorch is."""

import os
import subprocess
import unittest

from programs import BUILD, SOURCE, WithFolder, run, skip

PYTHON = SOURCE / "build/python/bin/python"


class Wheel(WithFolder):
    def test_it_installs_and_passes_its_tests(self):
        url, site = f"git+file://{self.repository_of_the_tree()}", self.folder / "site"
        # Laid out and set up as the main build is, so that ccache has most of it already.
        cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
        same = [
            line
            for line in cache
            if line.startswith(
                ("KILN_WERROR:", "CMAKE_CXX_COMPILER_LAUNCHER:", "CMAKE_CXX_COMPILER:")
            )
        ]
        variables = {
            "CMAKE_ARGS": " ".join(f"-D{line}" for line in same),
            "TMPDIR": str(self.folder),
            "CCACHE_BASEDIR": str(self.folder),
        }
        building = ["wheel", "--config-settings=build-dir=build", "--wheel-dir", self.folder, url]
        run(PYTHON, "-m", "pip", *building, env=os.environ | variables, timeout=1500)
        (wheel,) = self.folder.glob("kiln_ops-*.whl")
        run(PYTHON, "-m", "pip", "install", "--target", site, wheel)
        variables = {
            "PYTHONPATH": str(site),
            "KILN_CACHE_DIR": str(BUILD / "tests/kernel-cache/real"),
        }
        testing = [
            PYTHON,
            "-B",
            "-m",
            "pytest",
            "-rs",
            "-p",
            "no:cacheprovider",
            SOURCE / "tests/python",
        ]
        subprocess.run(testing, env=os.environ | variables, check=True)


if __name__ == "__main__":
    if not PYTHON.exists():
        skip("build/python, which has PyTorch, is not installed")
    unittest.main()
