"""The checkouts that `nightly` and `bisect` work in, away from the user's."""

import os
from dataclasses import dataclass
from pathlib import Path

from xlapatch.manifest.schema import Manifest
from xlapatch.repo.objects import Repo
from xlapatch.repo.remote import TOKEN, offer_token, own_clone
from xlapatch.series.load import Series
from xlapatch.system.cache import CacheFolder, name_for


@dataclass(frozen=True)
class WorkFolder:
    folder: Path
    xla_lender: Path
    """A clone of the user's to borrow objects from, if it exists."""
    jax_lender: Path

    @property
    def xla(self) -> Path:
        return self.folder / "xla"

    @property
    def jax(self) -> Path:
        return self.folder / "jax"

    def open_xla(self, manifest: Manifest) -> Repo:
        return _open(self.xla, manifest.xla.url, self.xla_lender, manifest)

    def open_jax(self, manifest: Manifest) -> Repo:
        return _open(self.jax, manifest.jax.url, self.jax_lender, manifest)

    def environment(self, series: Series) -> dict[str, str]:
        """Return an environment in which any xlapatch command means this checkout, and the patches that are on."""
        manifest, on = series.manifest, series.on
        return {
            **os.environ,
            "XLAPATCH_MANIFEST": str(manifest.path.absolute()),
            "XLAPATCH_XLA": str(self.xla),
            "XLAPATCH_SKIP": ",".join(it.name for it in manifest.patches if it.on and it.name not in on),
            "XLAPATCH_ENABLE": ",".join(it.name for it in manifest.patches if not it.on and it.name in on),
        }


def _open(folder: Path, url: str, lender: Path, manifest: Manifest) -> Repo:
    repo = own_clone(folder, url, lender)
    if os.environ.get(TOKEN):
        offer_token(repo, manifest.xla.url)  # A JAX on another host is not given it.
    return repo


def default_folder(manifest: Manifest, purpose: str) -> Path:
    return CacheFolder.WORK.path / f"{purpose}-{name_for(manifest.path.resolve(), 12)}"
