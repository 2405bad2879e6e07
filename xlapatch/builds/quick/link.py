"""Links the plugin, sees that it loads, and packs it in a wheel with the code that loads it."""

import base64
import hashlib
import json
import sys
import zipfile
from collections.abc import Collection
from dataclasses import astuple
from pathlib import Path

from xlapatch.builds.built import QUICK_PACKAGE, Record, unpatched_twin
from xlapatch.builds.quick import guest
from xlapatch.builds.quick.guest.plugin import LIBRARIES
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.objects import sharing_state
from xlapatch.builds.quick.replacement import Replacement
from xlapatch.builds.toolchain.recipes import Recipe, advice_on_names
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable
from xlapatch.system import processes

GLUE = Path(__file__).with_name("plugin.cc")
PATCHED = "patched"
FULL_BUILD = "make a full build, without --quick"
_TAG = "py3-none-linux_x86_64"
_TAIL = 1500
_LOAD = f"""\
import json, pathlib
from {guest.__name__}.plugin import Plugin
Plugin(pathlib.Path.cwd(), json.loads(pathlib.Path("{guest.SETTINGS}").read_text()), "{PATCHED}")
"""


def own_sources() -> list[Path]:
    """List xlapatch's part of what a quick build holds."""
    return [GLUE, *sorted(guest.FOLDER.glob("*.py"))]


class Linker:
    """Works in `folder`, where it leaves each plugin as `NAME.so`."""

    def __init__(self, recipe: Recipe, wheel: Wheel, folder: Path) -> None:
        self._recipe, self._wheel, self.folder = recipe, wheel, folder
        (folder / LIBRARIES).mkdir(parents=True)
        # Reading the real libraries would take the linker seconds. It needs only their names.
        for library in wheel.libraries:
            soname = f"-Wl,-soname,{library.name}"
            self.run("-shared", "-nostdlib", "-x", "c++", "/dev/null", soname, "-o", library.name)
            (folder / LIBRARIES / library.name).symlink_to(library)
        # An RPATH comes before LD_LIBRARY_PATH, where another TensorFlow may be. A RUNPATH would come after it.
        options = f"-Wl,--disable-new-dtags,-rpath,$ORIGIN/{LIBRARIES},--no-as-needed"
        self.with_wheel = [options, *(f"./{library.name}" for library in wheel.libraries)]
        """The words with which a file in `folder` gets the wheel's libraries."""

    def link(
        self, record: Record, libraries: Libraries, replacements: Collection[Replacement], glue: Collection[str]
    ) -> None:
        """Make the plugin and its twin without patches. Raise unless the wheel's calls really come to the first.

        `glue` are the objects that both hold.
        """
        twin = unpatched_twin(record)
        shared = [f"glue-{number}.o" for number in range(len(glue))]
        for name, path in zip(shared, glue, strict=True):
            rewritten = sharing_state(Path(path), lambda symbol: libraries.symbol(symbol).is_exported)
            (self.folder / name).write_bytes(rewritten)
        for name, fingerprint in ((PATCHED, record.fingerprint), (guest.UNPATCHED, twin.fingerprint)):
            definition = f'extern "C" const char xlapatch_fingerprint[] = "{fingerprint}";\n'
            (self.folder / f"{name}.cc").write_text(definition)
        # The glue comes last. Of two copies of a template the first is kept, and the glue's knows less of its class.
        exported = self.link_replacements(PATCHED, replacements, "-fPIC", f"{PATCHED}.cc", *shared)
        self.link_replacements(guest.UNPATCHED, [], "-fPIC", f"{guest.UNPATCHED}.cc", *shared)
        slots = [(symbol, *astuple(slot)) for symbol in exported for slot in libraries.symbol(symbol).slots]
        settings = {
            "backend": record.options.backend,
            "cuda": record.cuda,
            "wheel": self._wheel.name,
            "libraries": {library.name: library.stat().st_size for library in self._wheel.libraries},
            "api": libraries.api and astuple(libraries.api),
            "plugins": {
                PATCHED: {"fingerprint": record.fingerprint, "slots": slots},
                guest.UNPATCHED: {"fingerprint": twin.fingerprint, "slots": []},
            },
        }
        (self.folder / guest.SETTINGS).write_text(json.dumps(settings))
        code, lines = processes.capture([sys.executable, "-P", "-c", _LOAD], cwd=self.folder)
        if code != 0:
            message = f"the plugin does not load, and its process ended with status {code}: {''.join(lines[-1:])}"
            message += advice_on_names(self._recipe, self._wheel)
            raise Unavailable(message, f"Pass --wheel with an older one, or {FULL_BUILD}.")

    def link_replacements(self, name: str, replacements: Collection[Replacement], *more: str) -> list[str]:
        """Make `NAME.so`, and return the symbols by which it replaces the wheel's code."""
        exported = sorted({symbol for replacement in replacements for symbol in replacement.exported})
        objects = []
        for number, replacement in enumerate(replacements):
            objects.append(f"{number}.o")
            (self.folder / objects[-1]).write_bytes(replacement.rewritten(set(exported)))
        listed = "".join(f'"{symbol}";\n' for symbol in exported)
        (self.folder / f"{name}.map").write_text(f"{{\nglobal:\nxlapatch_*;\n{listed}local: *;\n}};\n")
        options = f"-Wl,--version-script={name}.map,--gc-sections"
        self.run("-shared", *objects, *more, options, *self.with_wheel, "-o", f"{name}.so")
        return exported

    def run(self, *words: str) -> None:
        done = processes.capture([*self._recipe.linker, *words], cwd=self.folder)
        if done.code != 0:
            raise Unavailable(f"the plugin does not link:\n{done.text[-_TAIL:]}", f"{FULL_BUILD.capitalize()}.")

    def pack(self, version: str, folder: Path) -> Path:
        """Write the wheel into `folder`. It lacks TensorFlow's libraries, which `environment` adds."""
        about = f"{QUICK_PACKAGE}-{version}.dist-info"
        made = (self.folder / name for name in (f"{PATCHED}.so", f"{guest.UNPATCHED}.so", guest.SETTINGS))
        files = {f"{QUICK_PACKAGE}/{path.name}": path.read_bytes() for path in [*guest.FOLDER.glob("*.py"), *made]}
        texts = {
            f"{QUICK_PACKAGE}.pth": f"import {QUICK_PACKAGE}; {QUICK_PACKAGE}.start()\n",
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {QUICK_PACKAGE}\nVersion: {version}\n",
            f"{about}/WHEEL": f"Wheel-Version: 1.0\nGenerator: xlapatch\nRoot-Is-Purelib: false\nTag: {_TAG}\n",
        }
        files |= {name: text.encode() for name, text in texts.items()}
        rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in sorted(files.items())]
        files[f"{about}/RECORD"] = "".join([*rows, f"{about}/RECORD,,\n"]).encode()
        path = folder / f"{QUICK_PACKAGE}-{version}-{_TAG}.whl"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in sorted(files.items()):
                archive.writestr(name, data)
        return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
