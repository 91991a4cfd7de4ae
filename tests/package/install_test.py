"""The installed tree and the packages, as another project meets them."""

import os
import re
import shlex
import shutil
import tarfile
import unittest

from programs import BUILD, SOURCE, WithFolder, run

PROGRAM_IN_C = """
#include <kiln/collectives.h>
#include <kiln/disco.h>
#include <kiln/kiln.h>
#include <stdio.h>
int main(void) { return puts(kiln_version()) < 0; }
"""


class Consumer(WithFolder):
    def build_consumer(self, name, *options):
        project = self.folder / name
        shutil.copytree(SOURCE / "tests/package/consumer", project)
        shutil.copy(SOURCE / "examples/sample_token.cpp", project)
        run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", *options)
        run("cmake", "--build", project / "build", "--parallel", str(os.cpu_count()), timeout=1500)
        return project / "build/sample_token"

    def check_samples(self, program, **variables):
        cache = str(program.parent / "cache")
        environment = {
            **os.environ,
            "KILN_CACHE_DIR": cache,
            "CUDA_VISIBLE_DEVICES": "",
            **variables,
        }
        self.assertRegex(run(program, env=environment).stdout, r"^token [12]\n$")


class Installed(Consumer):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run("cmake", "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved here")
        cls.packages = cls.folder / "packages"
        run("cpack", "-B", cls.packages, cwd=BUILD, timeout=500)

    def test_cmake_finds_a_tree_that_was_moved(self):
        self.check_samples(self.build_consumer("found", f"-DCMAKE_PREFIX_PATH={self.prefix}"))

    def test_no_file_names_the_checkout(self):
        for path in self.prefix.rglob("*"):
            if path.suffix in (".cmake", ".pc"):
                self.assertNotIn(str(SOURCE), path.read_text(), path)

    def test_pkg_config_serves_a_program_in_c(self):
        asking = {**os.environ, "PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kiln", env=asking).stdout)
        strict, program = ["-std=c99", "-pedantic", "-Wall", "-Werror"], self.folder / "in_c"
        run("cc", *strict, "-xc", "-", "-o", program, *flags, input=PROGRAM_IN_C)
        version = run(program, env={"LD_LIBRARY_PATH": str(self.prefix / "lib")}).stdout
        self.assertEqual(version, run("pkg-config", "--modversion", "kiln", env=asking).stdout)

    def test_the_device_library_is_under_the_include_folder(self):
        library, installed = SOURCE / "kernels/lib", self.prefix / "include/kiln"
        for path in library.rglob("*.*"):
            name = path.relative_to(library)
            self.assertEqual((installed / name).read_text(), path.read_text())
            self.assertFalse((SOURCE / "runtime/include/kiln" / name).exists(), name)

    def test_the_exports_are_those_listed(self):
        listing = ["nm", "--dynamic", "--defined-only", "--format=just-symbols"]
        exported = sorted(run(*listing, self.prefix / "lib/libkiln.so").stdout.split())
        self.assertEqual(exported, (SOURCE / "runtime/api/exports.txt").read_text().split())

    def test_the_tarball_is_the_tree(self):
        (tarball,) = self.packages.glob("*.tar.gz")
        with tarfile.open(tarball) as archive:
            packed = {each.name.partition("/")[2] for each in archive if not each.isdir()}
        files = (path for path in self.prefix.rglob("*") if not path.is_dir())
        self.assertEqual(packed, {str(path.relative_to(self.prefix)) for path in files})
        wanted = {
            "bin/kiln",
            "share/kiln/module.schema.json",
            "share/bash-completion/completions/kiln",
        }
        self.assertLessEqual(wanted, packed)

    def unpack(self, name, root):
        (package,) = self.packages.glob(f"{name}_*.deb")
        run("dpkg-deb", "--extract", package, root)
        return run("dpkg-deb", "--field", package, "Depends").stdout

    def test_the_runtimes_package_serves_a_bundle_with_no_compiler(self):
        root, trace, bundle = self.folder / "root", self.folder / "trace", self.folder / "k.kilnb"
        self.assertIsNone(re.search("llvm|clang|kiln", self.unpack("kiln-runtime", root)))
        self.assertIn("kiln-runtime", self.unpack("kiln-dev", root))
        self.assertRegex(self.unpack("kiln", root), "kiln-runtime")
        program = self.build_consumer("packaged", f"-DCMAKE_PREFIX_PATH={root}/usr")
        self.check_samples(program, KILN_RECORD=str(trace))
        variables = {**os.environ, "KILN_CACHE_DIR": str(program.parent / "cache")}
        run(
            root / "usr/bin/kiln",
            "precompile",
            "--trace",
            trace,
            "--arch=cpu",
            "-o",
            bundle,
            env=variables,
        )
        for folder in (root / "usr/libexec", program.parent / "cache"):
            shutil.rmtree(folder)
        self.check_samples(program, KILN_BUNDLES=str(bundle))


class Fetched(Consumer):
    def test_fetch_content_builds_it_from_a_git_url(self):
        repository = self.repository_of_the_tree()
        launcher = f"-DCMAKE_CXX_COMPILER_LAUNCHER={SOURCE}/tests/package/reuse_objects.py"
        self.check_samples(
            self.build_consumer("fetching", f"-DKILN_REPOSITORY=file://{repository}", launcher)
        )


if __name__ == "__main__":
    unittest.main()
