"""Gets the headers of one of XLA's dependencies, from the archive that XLA's own build would download."""

import hashlib
import http.client
import re
import shlex
import shutil
import tarfile
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from xlapatch.bazel.files import BazelWorkspace
from xlapatch.bazel.values import texts_in
from xlapatch.builds.toolchain.views import View
from xlapatch.diffs.paths import refusal
from xlapatch.errors import Unavailable, is_network_error
from xlapatch.repo.remote import public
from xlapatch.system.cache import CacheFolder
from xlapatch.system.lock import locked
from xlapatch.system.remarks import tell

PROJECTS = ("riegeli",)
"""Those that XLA's compiler includes, that a wheel leaves out, and whose headers need no generating."""
_SECONDS = 60


@dataclass(frozen=True)
class Archive:
    project: str
    urls: tuple[str, ...]
    sha256: str
    strip_prefix: str

    @property
    def headers(self) -> Path:
        """Where they are once it is unpacked."""
        return CacheFolder.HEADERS.made() / f"{self.project}-{self.sha256[:16]}"


def named_by(view: View, project: str) -> Archive | None:
    for call in BazelWorkspace(view.read).source(f"third_party/{project}/workspace.bzl").calls:
        urls, sha256 = texts_in([call.named.get("urls"), call.named.get("url")]), str(call.named.get("sha256"))
        if call.named.get("name") == project and urls and re.fullmatch("[0-9a-f]{64}", sha256):
            return Archive(project, tuple(urls), sha256, str(call.named.get("strip_prefix", "")))
    return None


def download(archive: Archive) -> Path:
    """Put the headers in the cache, and return their folder. An archive that the user has put there is used."""
    file = archive.headers.with_suffix(".tar.gz")
    with locked(file.parent):
        if not archive.headers.is_dir():
            causes, network = [], False
            for url in archive.urls:
                if not _is_right(file, archive):
                    why, lost = _fetch(url, file, archive)
                    causes.append(f"{public(url)}: {why}")
                    network = network or lost
            if not _is_right(file, archive):
                command = shlex.join(["curl", "--location", "--output", str(file), public(archive.urls[-1])])
                hint = f"Run: {command}\nOr pass --include with a folder that has them."
                message = f"the headers of {archive.project} are missing: {'; '.join(causes)}"
                raise Unavailable(message, hint, network=network)
            _unpack(file, archive)
            file.unlink()
    return archive.headers


def _is_right(file: Path, archive: Archive) -> bool:
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == archive.sha256


def _fetch(url: str, file: Path, archive: Archive) -> tuple[str, bool]:
    """Download `url`. Return why, should `file` then be absent or wrong, and whether the network failed."""
    try:
        with urllib.request.urlopen(url, timeout=_SECONDS) as response:
            length = response.headers.get("Content-Length")
            size = f"{int(length) / 1e6:,.1f} MB" if length else "the server does not tell its size"
            tell(f"Downloading {archive.project} for its headers: {size}. They are kept in {archive.headers}.")
            with file.open("wb") as stream:
                shutil.copyfileobj(response, stream)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(getattr(error, "reason", error)), is_network_error(error)
    return "it does not have the SHA-256 that XLA's workspace.bzl gives", False


def _unpack(file: Path, archive: Archive) -> None:
    with tempfile.TemporaryDirectory(prefix=".part-", dir=file.parent) as scratch, tarfile.open(file) as tar:
        draft = Path(scratch, "headers")
        draft.mkdir()
        for member in tar:
            path = member.name.removeprefix(f"{archive.strip_prefix}/")
            if member.isfile() and path.endswith(".h") and not refusal(path) and (stream := tar.extractfile(member)):
                (draft / path).parent.mkdir(parents=True, exist_ok=True)
                (draft / path).write_bytes(stream.read())
        draft.rename(archive.headers)
