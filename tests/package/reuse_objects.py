#!/usr/bin/env python3
"""A compiler launcher that takes Kiln's objects from the main build of the same sources.

The command must still find every header, and define what the main build's did.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def definitions(words):
    return {word for word in words if word.startswith("-D")} - {"-DNDEBUG"}


command = sys.argv[1:]
output = command[command.index("-o") + 1]
for entry in json.loads(Path(os.environ["KILN_BUILD"], "compile_commands.json").read_text()):
    words = shlex.split(entry["command"])
    theirs = words[words.index("-o") + 1]
    if output.endswith(f"kiln-build/{theirs}") and definitions(words) == definitions(command):
        subprocess.run([*command, "-E"], check=True)
        shutil.copy(Path(entry["directory"], theirs), output)
        sys.exit()
sys.exit(subprocess.run(command).returncode)
