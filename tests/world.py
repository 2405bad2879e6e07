"""A small upstream repository and a series beside it, both written by the test that uses them."""

import contextlib
import io
import json
import os
import stat
import subprocess
from dataclasses import dataclass

import yaml

from xlapatch.cli.main import main


def git(folder, *args, stdin=None, check=True):
    """Real git, whatever the test has done to the configuration and environment that xlapatch sees."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_DEFAULT_HASH": "sha1"}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@invalid"}
        environment[f"GIT_{role}_DATE"] = "2026-01-02T03:04:05Z"
    command = ["git", "-c", "safe.bareRepository=all", "-C", folder, *args]
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment)
    assert not (check and done.returncode), done.stderr.decode()
    return done.stdout


def function(name, *body):
    """A C++ function whose lines all differ from any other function's, unless a body is given."""
    body = body or (*(f"int {name.lower()}_{n} = Step{n}(input);" for n in range(1, 9)), f"return {name.lower()}_8;")
    return f"int {name}(int input) {{\n" + "".join(f"  {line}\n" for line in body) + "}\n\n"


def source(*functions):
    return (
        "namespace xla {\n\n"
        + "".join(it if "\n" in it else function(it) for it in functions)
        + "}  // namespace xla\n"
    )


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Script:
    text: str


@dataclass(frozen=True)
class Moved:
    origin: str


def write(root, files):
    """Text or bytes; None to delete; an (old, new) pair, or a list of them, to replace; or one of the types above."""
    for name, content in sorted(files.items(), key=lambda item: item[1] is not None):
        path = root / name
        if content is None:
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple | list):
            for old, new in [content] if isinstance(content, tuple) else content:
                assert path.read_bytes().count(old.encode()) == 1, f"{old!r} must occur once in {name}"
                path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
        elif isinstance(content, Moved):
            (root / content.origin).rename(path)
        elif isinstance(content, Link):
            path.unlink(missing_ok=True)
            path.symlink_to(content.target)
        else:
            if path.is_symlink():
                path.unlink()
            data = content.text if isinstance(content, Script) else content
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            path.chmod(0o755 if isinstance(content, Script) else 0o644)


def snapshot(root):
    """Every file, link and folder under `root`, but for .git, with its bytes and permissions."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for name in {*folders, *files} - {".git"}:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as stream:
                    found[os.path.relpath(path, root)] = stream.read(), stat.S_IMODE(mode)
            else:
                found[os.path.relpath(path, root)] = os.readlink(path) if stat.S_ISLNK(mode) else "folder"
    return found


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """All output as one line, so that a test does not depend on where it wraps."""
        return " ".join((self.out + self.err).split())


def xlapatch(*args, code=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as exit_:
            status = exit_.code
    assert code is None or status == code, f"exit {status}\n{out.getvalue()}{err.getvalue()}"
    return Result(status, out.getvalue(), err.getvalue())


class World:
    """`xla` is checked out at the base. Upstream's `main` and the patches are made in a second work tree."""

    def __init__(self, root):
        self.root, self.xla, self.fork, self._desk = root, root / "xla", root / "fork", root / "desk"
        self.manifest = self.fork / "manifest.yaml"
        self.entries = []

    def start(self, files):
        self.xla.mkdir()
        (self.fork / "patches").mkdir(parents=True)
        git(self.xla, "init", "-q", "-b", "main")
        git(self.xla, "config", "uploadpack.allowFilter", "true")
        git(self.xla, "config", "uploadpack.allowAnySHA1InWant", "true")
        write(self.xla, files)
        self.base = self.tip = self._commit(self.xla, "Start")
        git(self.xla, "checkout", "-q", "--detach")
        git(self.xla, "worktree", "add", "-q", "--detach", self._desk)
        self.url = self.xla.as_uri()
        self.save()
        return self

    @staticmethod
    def _commit(folder, message):
        git(folder, "add", "-A")
        git(folder, "commit", "-q", "--allow-empty", "-m", message)
        return git(folder, "rev-parse", "HEAD").decode().strip()

    def commit_on(self, parent, message, files):
        git(self._desk, "checkout", "-q", "--detach", parent)
        write(self._desk, files)
        return self._commit(self._desk, message)

    def upstream(self, message, files):
        commit = self.commit_on("main", message, files)
        git(self.xla, "branch", "-f", "main", commit)
        return commit

    def patch(self, name, files, *, subject="Change the compiler", on=None, context=3, **fields):
        """Adds a patch as `git format-patch` writes it: on top of the earlier ones, or of the commit `on`."""
        commit = self.commit_on(on or self.tip, subject, files)
        self.tip = self.tip if on else commit
        self.raw_patch(name, git(self.xla, "format-patch", "-1", "--stdout", f"-U{context}", commit), **fields)
        return commit

    def raw_patch(self, name, data, **fields):
        self.file_of(name).write_bytes(data.encode() if isinstance(data, str) else data)
        self.entries = [entry for entry in self.entries if entry["name"] != name]
        self.entries.append({"name": name, "file": f"patches/{name}.patch", "reason": "A test.", **fields})
        self.save()

    def file_of(self, name):
        return self.fork / "patches" / f"{name}.patch"

    def save(self):
        content = {"version": 1, "xla": {"url": self.url, "base": self.base}, "patches": self.entries}
        self.manifest.write_text(yaml.safe_dump(content, sort_keys=False))

    def run(self, command, *args, code=0, xla=None):
        return xlapatch(command, "--manifest", self.manifest, "--xla", xla or self.xla, *args, code=code)

    def status(self, *args, xla=None):
        return self.run("status", "--json", *args, code=None, xla=xla).json

    def verdicts(self, *args, xla=None):
        return {patch["name"]: patch["verdict"] for patch in self.status(*args, xla=xla)["patches"]}

    def carried(self, path):
        """The text of `path` once the series is applied to upstream's newest commit."""
        git(self.xla, "checkout", "-q", "--detach", "main")
        self.run("apply", "--accept-review")
        return self.read(path)

    def read(self, path):
        return (self.xla / path).read_bytes().decode()

    def dirty(self, folder=None):
        return git(folder or self.xla, "status", "--porcelain", "--ignored").decode().splitlines()

    def clone(self, name, *options):
        git(self.root, "clone", "-q", *options, self.url, name)
        return self.root / name
