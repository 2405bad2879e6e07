"""Keeps credentials out of what xlapatch prints and stores.

`cli.main` hands the command line to `learn`, once. Whatever writes an error, a remark, a log or the night's history
then passes its text through `hide`. That takes out each secret of the command line and of the environment, and the
user and password of any URL.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

HIDDEN = "<hidden>"
_SHORTEST = 6  # A shorter secret is hidden only behind its name. Elsewhere it is more likely some other text.
_SECRET_NAME = r"(?i:token(?!iz)|passw|secret|credential|(?:api|access|private)[-_]?key|auth(?!or(?!iz)))"
# A password may hold a raw `@` or `/`. A port is no password, and neither is the `git` of ssh://git@host.
_USER_INFO = r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S+|(?<!ssh://)[^/\s]+)(?=@)"
_SECRETS = (  # Each has the text that leads up to a secret, and then the secret.
    r"(?:header|_env)[= ]([\w-]+[=:] ?)(.+)",
    r"(header=)([^=:]+$)",
    rf"({_SECRET_NAME}[\w-]*[= ])(?!true$|false$)(.+)",
    rf"(://)({_USER_INFO})",
    r"://[^?\s]*(\?)(\S+)",
)
_command_line: list[str] = []


def learn(words: Iterable[str]) -> None:
    """Take note of the command line. It is searched only once there is something to hide."""
    _command_line[:] = words
    _replacements.cache_clear()


def hide(text: str) -> str:
    """Return `text` with each secret replaced by `<hidden>`."""
    for secret, stand_in in _replacements():
        text = text.replace(secret, stand_in)
    return re.sub(_USER_INFO, HIDDEN, text)


def public(url: str) -> str:
    """Return `url` without its user, password, query and fragment, so that it can be shown in a link or a command."""
    return re.sub(rf"{_USER_INFO}@|[?#].*", "", url)


@cache
def _replacements() -> list[tuple[str, str]]:
    """List each way in which a secret may be written, with what to put in its place. The longest come first."""
    options = list(_options(_command_line))
    for name, value in os.environ.items():
        if re.search(_SECRET_NAME, name):
            options.append(f"{name}={value}")
        elif "://" in value or "--" in value:  # Such as PIP_INDEX_URL, or options that a script is to pass on.
            options += _options([value])
    replacements = {}
    for option in options:
        for lead, secret in _secrets_in(option):
            replacements[lead + secret] = lead + HIDDEN
            # A server's complaint may quote the token without `Bearer`, or the password without the user.
            last_word = re.split("[ :]", secret)[-1]
            for spelling in (secret, last_word, json.dumps(last_word)[1:-1], *secret.split("'")):
                if len(spelling) >= _SHORTEST and not os.path.exists(spelling):
                    replacements[spelling] = HIDDEN
    return sorted(replacements.items(), key=lambda pair: -len(pair[0]))


def _options(words: list[str]) -> Iterator[str]:
    """Give each option with its value as one string. A word may hold several options, as that of `--with` does."""
    for word, following in pairwise([*words, "-"]):
        if re.search(r"""\s-|[= ]['"]""", word):
            try:
                inner = shlex.split(word)
            except ValueError:
                inner = re.findall(r"""[^\s'"]+""", word)
            if inner != [word]:
                yield from _options(inner)
                continue
        if re.search(r"--[\w-]+$", word) and not re.search("(^|[ =])-", following):
            yield f"{word}={following}"
        elif word.endswith(("=Bearer", "=Basic")):  # A header's value that was not quoted.
            yield f"{word} {following}"
        else:
            yield word


def _secrets_in(option: str) -> Iterator[tuple[str, str]]:
    for pattern in _SECRETS:
        yield from re.findall(pattern, option)
    # Bazel takes the value of `--action_env=NAME` from the environment, and prints it when that action fails.
    for name in re.findall(r"_env=(\w+)$", option):
        if os.environ.get(name):
            yield f"{name}=", os.environ[name]
