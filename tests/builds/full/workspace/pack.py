"""`pack.py WHEEL [LIBRARY]` writes the wheel that the file name describes."""

import sys
import zipfile
from pathlib import Path

BINDINGS = """
import ctypes, os
_library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "compiler.so"))
combine_threshold = _library._ZN3xla21CombineThresholdBytesEv
combine_threshold.restype = ctypes.c_long
"""


def pack(wheel, library=None):
    name, version = Path(wheel).name.split("-")[:2]
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"__version__ = {version!r}\n" + (BINDINGS if library else ""),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: with-cuda\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **({f"{name}/compiler.so": Path(library).read_bytes()} if library else {}),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)


if __name__ == "__main__":
    pack(*sys.argv[1:])
