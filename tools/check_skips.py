"""Fails if a test in ctest's log was skipped for any reason but a missing GPU.

usage: check_skips.py LOG
"""

import os
import re
import sys
from pathlib import Path

# How GoogleTest, unittest, pytest and the scripts' own skip() give a reason.
REASONS = re.compile(
    r"^\S+: Skipped\n(.*)|\.\.\. skipped (.*)|^SKIPPED \[\d+\] (.*)|^skipped: (.*)", re.MULTILINE
)
MISSING_GPU = r"there is no device (cuda|hip)|PyTorch has no GPU|not a Hopper GPU"


def unexcused(log: str) -> list[str]:
    # The reference data is no part of the repository, so a clone on its own cannot have it.
    has_data = "KILN_REFERENCE_DATA" in os.environ
    excuses = MISSING_GPU if has_data else f"{MISSING_GPU}|KILN_REFERENCE_DATA"
    found = []
    for output in re.split(r"^\d+/\d+ Test: ", log, flags=re.MULTILINE)[1:]:
        test = output.partition("\n")[0]
        reasons = ("".join(groups) for groups in REASONS.findall(output))
        found += [f"{test}: {reason}" for reason in reasons if not re.search(excuses, reason)]
    return found


if __name__ == "__main__":
    if skipped := unexcused(Path(sys.argv[1]).read_text(errors="replace")):
        sys.exit("\n".join(["These tests were skipped, and not for want of a GPU:", *skipped]))
