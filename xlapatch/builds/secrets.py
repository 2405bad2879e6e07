from collections.abc import Iterable

from xlapatch.system.secrets import hide


class Redactor:  # SHIM: call xlapatch.system.secrets.hide
    def __init__(self, options: Iterable[str]) -> None:
        pass

    def __call__(self, text: str) -> str:
        return hide(text)
