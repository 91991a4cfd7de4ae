"""tools/check_skips.py, on the words of each kind of test."""

import sys
import unittest

from programs import SOURCE, WithFolder, run

WAYS = [
    "tests/a.cpp:3: Skipped\n{}\n",
    "test_a (__main__.A.test_a) ... skipped '{}'\n",
    "SKIPPED [2] tests/python/test_a.py:7: {}\n",
    "skipped: {}\n",
]


class Skips(WithFolder):
    def check(self, output, status, **variables):
        log = self.folder / "log"
        log.write_text(f"1/2 Test: passes\nfine\n2/2 Test: skips\n{output}")
        script = SOURCE / "tools/check_skips.py"
        return run(sys.executable, script, log, status=status, env=variables).stderr

    def test_only_a_missing_gpu_is_an_excuse(self):
        for way in WAYS:
            self.assertEqual(self.check(way.format("there is no device hip:0"), 0), "")
            self.assertRegex(self.check(way.format("no compiler"), 1), "skips: .*no compiler")

    def test_data_is_an_excuse_only_where_there_is_none(self):
        output = WAYS[1].format("KILN_REFERENCE_DATA has no kueue-crds")
        self.assertEqual(self.check(output, 0), "")
        self.assertIn("kueue-crds", self.check(output, 1, KILN_REFERENCE_DATA="/data"))


if __name__ == "__main__":
    unittest.main()
