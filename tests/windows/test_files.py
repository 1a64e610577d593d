"""The commands that read archives and compare files."""

import json
import shutil
import tarfile
import unittest
import zipfile

from support import ROOT, Package

IMAGES = ROOT / "tests/data/driver-truth/images"


class Files(unittest.TestCase):
    def test_the_members_of_archives_are_judged(self) -> None:
        package = Package("archives", "", {})
        dll = ROOT / "tests/data/read/windows.dll"
        with zipfile.ZipFile(package.folder / "à b.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            wheel.write(dll, "lib/é.dll")
        with tarfile.open(package.folder / "à b.tar.gz", "w:gz") as tar:
            tar.add(dll, "lib/é.dll")
        for name in ("à b.whl", "à b.tar.gz"):
            package.cli("verify", name, "--gpu", "9.0").exits(0).says(f"{name}!lib/é.dll")
            package.cli("verify", name, "--gpu", "7.0").exits(1)

    def test_diff_names_a_lost_gpu(self) -> None:
        package = Package("diff", "", {})
        shutil.copy(IMAGES / "cuda13.0_s75+s80+s86+s89+p89.fatbin", package.folder / "old é.fatbin")
        shutil.copy(IMAGES / "cuda13.0_s80+p80.fatbin", package.folder / "new é.fatbin")
        report = json.loads(package.cli("diff", "old é.fatbin", "new é.fatbin", "--json").exits(1).text)
        self.assertEqual(report["lost"], ["7.5"])
        package.cli("diff", "new é.fatbin", "new é.fatbin").exits(0)
