"""Each folder includes only what docs/architecture.md lets it."""

import re
import unittest

from programs import SOURCE

BASE = {"runtime/include", "runtime/base"}
BELOW_DISPATCH = BASE | {
    "cache",
    "runtime/module",
    "runtime/compile",
    "runtime/device",
    "runtime/vendor",
    "runtime/store",
    "runtime/tables",
}
# A header of kernels/lib whose name ends in .h is shared with the host.
MAY_INCLUDE = {
    "runtime/include": set(),
    "runtime/base": BASE,
    "cache": BASE,
    "runtime/module": BASE,
    "runtime/compile": BASE,
    "runtime/device": BASE | {"kernels/lib"},
    "runtime/vendor": BASE | {"runtime/module", "runtime/device"},
    "runtime/store": BELOW_DISPATCH - {"runtime/tables", "runtime/vendor"},
    "runtime/tables": BASE | {"cache", "runtime/module"},
    "runtime/dispatch": BELOW_DISPATCH,
    "runtime/deploy": BELOW_DISPATCH | {"runtime/dispatch"},
    "runtime/measure": BELOW_DISPATCH | {"runtime/dispatch", "kernels/lib"},
    "runtime/tune": BELOW_DISPATCH | {"runtime/dispatch", "runtime/measure"},
    "runtime/ops": BELOW_DISPATCH | {"runtime/dispatch", "kernels/lib"},
    "runtime/api": BASE | {"runtime/dispatch", "runtime/deploy", "runtime/tune", "runtime/ops"},
    "runtime/python": {"runtime/include"},
}


def folder_of(path):
    parts = path.relative_to(SOURCE).parts
    return parts[0] if parts[0] == "cache" else "/".join(parts[:2])


def included_by(path):
    text = path.read_text()
    for name in re.findall(r'^\s*#\s*include\s*(?:"|<(?=kiln/))([^">]+)', text, re.MULTILINE):
        is_kernel = path.is_relative_to(SOURCE / "kernels") or path.suffix == ".cu"
        library = "kernels/lib" if is_kernel else "runtime/include/kiln"
        places = [SOURCE / library / name.removeprefix("kiln/")] if name.startswith("kiln/") else []
        if name.startswith("kiln/hooks/"):
            continue  # A config names the file.
        found = next(each for each in [*places, path.parent / name, SOURCE / name] if each.exists())
        yield found.resolve()


class Folders(unittest.TestCase):
    def test_includes_go_one_way(self):
        tops = (SOURCE / top for top in ("cache", "kernels", "runtime"))
        sources = [path for top in tops for path in top.rglob("*.[ch]*") if path.is_file()]
        self.assertGreater(len(sources), 200)
        for path in sources:
            folder = folder_of(path)
            allowed = {"kernels/lib"} if folder.startswith("kernels/") else MAY_INCLUDE[folder]
            for header in included_by(path):
                self.assertIn(folder_of(header), allowed | {folder}, f"{path} includes {header}")


if __name__ == "__main__":
    unittest.main()
