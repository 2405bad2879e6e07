"""Links the plugin, and packs it in a wheel with the code that loads it."""

import base64
import hashlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from xlapatch.builds.quick import guest
from xlapatch.builds.quick.guest.plugin import LIBRARIES
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.replacement import Replacement
from xlapatch.builds.record import QUICK_PACKAGE, Record, unpatched_twin
from xlapatch.builds.toolchain.compiler import Compiler
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable

SHIM = Path(__file__).with_name("plugin.cc")
PATCHED = "patched"
_TAG = "py3-none-linux_x86_64"
_TAIL = 1500


def own_sources() -> list[Path]:
    """xlapatch's part of what a quick build holds."""
    return [SHIM, *sorted(guest.FOLDER.glob("*.py"))]


class Linker:
    """Works in `folder`, where it leaves each plugin as `NAME.so`."""

    def __init__(self, compiler: Compiler, program: str, shim: Path, wheel: Wheel, folder: Path) -> None:
        self._compiler, self._program, self._shim, self._wheel, self._folder = compiler, program, shim, wheel, folder
        (folder / LIBRARIES).mkdir(parents=True)
        # Reading the real libraries would take the linker seconds. It needs only their names.
        for library in wheel.libraries:
            self._run("-nostdlib", "-x", "c++", "/dev/null", f"-Wl,-soname,{library.name}", "-o", library.name)
            (folder / LIBRARIES / library.name).symlink_to(library)

    def link(self, name: str, fingerprint: str, replacements: Sequence[Replacement]) -> None:
        exported = {symbol for it in replacements for symbol in it.exported}
        objects = [f"{name}-{number}.o" for number in range(len(replacements))]
        for file, it in zip(objects, replacements, strict=True):
            (self._folder / file).write_bytes(it.patched.rewritten(it.imported, exported, it.replaced))
        listed = "".join(f'"{symbol}";\n' for symbol in sorted(exported))
        (self._folder / f"{name}.map").write_text(f"{{\nglobal:\nxlapatch_*;\n{listed}local: *;\n}};\n")
        (self._folder / f"{name}.cc").write_text(f'extern "C" const char xlapatch_fingerprint[] = "{fingerprint}";\n')
        # An RPATH comes before LD_LIBRARY_PATH, where another TensorFlow may be. A RUNPATH would come after it.
        options = f"--version-script={name}.map,--gc-sections,--disable-new-dtags,-rpath,$ORIGIN/{LIBRARIES}"
        needed = ["-Wl,--no-as-needed", *(f"./{library.name}" for library in self._wheel.libraries)]
        self._run("-fPIC", f"{name}.cc", str(self._shim), *objects, f"-Wl,{options}", *needed, "-o", f"{name}.so")

    def _run(self, *words: str) -> None:
        code, output = self._compiler.run([self._program, "-shared", *words], self._folder)
        if code != 0:
            raise Unavailable(f"the plugin does not link:\n{output[-_TAIL:]}", "Make a full build, without --quick.")


def settings_of(
    record: Record, wheel: Wheel, libraries: Libraries, replacements: Sequence[Replacement]
) -> dict[str, object]:
    """What `guest` needs to load either plugin, and to see that it is in effect."""
    exported = sorted({symbol for it in replacements for symbol in it.exported})
    slots = [(symbol, *astuple(slot)) for symbol in exported for slot in libraries.symbol(symbol).slots]
    return {
        "backend": record.options.backend,
        "wheel": wheel.name,
        "libraries": {library.name: library.stat().st_size for library in wheel.libraries},
        "api": astuple(libraries.api),
        "plugins": {
            PATCHED: {"fingerprint": record.fingerprint, "slots": slots},
            guest.UNPATCHED: {"fingerprint": unpatched_twin(record).fingerprint, "slots": []},
        },
    }


def pack(version: str, settings: Mapping[str, object], plugins: Path, folder: Path) -> Path:
    """Write the wheel into `folder`. It lacks TensorFlow's libraries, which `environment` adds."""
    about = f"{QUICK_PACKAGE}-{version}.dist-info"
    parts = (*guest.FOLDER.glob("*.py"), *(plugins / f"{name}.so" for name in (PATCHED, guest.UNPATCHED)))
    files = {f"{QUICK_PACKAGE}/{path.name}": path.read_bytes() for path in sorted(parts)}
    texts = {
        f"{QUICK_PACKAGE}/{guest.SETTINGS}": json.dumps(settings),
        f"{QUICK_PACKAGE}.pth": f"import {QUICK_PACKAGE}; {QUICK_PACKAGE}.start()\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {QUICK_PACKAGE}\nVersion: {version}\n",
        f"{about}/WHEEL": f"Wheel-Version: 1.0\nGenerator: xlapatch\nRoot-Is-Purelib: false\nTag: {_TAG}\n",
    }
    files |= {name: text.encode() for name, text in texts.items()}
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{about}/RECORD"] = "".join([*rows, f"{about}/RECORD,,\n"]).encode()
    path = folder / f"{QUICK_PACKAGE}-{version}-{_TAG}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
