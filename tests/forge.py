"""The sample upstream and series of `demo`, with a JAX-shaped checkout beside them."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

from world import Script, git, write, xlapatch

from xlapatch.cli.demo import write_sample

HERE = Path(__file__).parent / "builds/full"
COMBINER = "xla/service/gpu/combiner.cc"
SERIES = ["no-shard-loops", "no-matmul-merging", "reject-empty-groups", "raise-combine-threshold"]
JAX_FIX = f"""\
--- a/{COMBINER}
+++ b/{COMBINER}
@@ -7,3 +7,4 @@
 bool ShouldCombine(long pending_bytes, long next_bytes) {{
+  if (next_bytes == 0) return true;  // A fix of JAX's.
   return pending_bytes + next_bytes <= CombineThresholdBytes();
 }}
"""
_PIN_RULE = """\
load("//third_party/xla:revision.bzl", "XLA_COMMIT")

def repo():
    tf_http_archive(
        name = "xla",
        urls = ["https://example.invalid/xla/archive/%s.tar.gz" % XLA_COMMIT],
        patch_file = [
            # "//third_party/xla:unclosed.patch
            "//third_party/xla:fix.patch",
        ],
    )
"""


class Forge:
    def __init__(self, root):
        self.root, self.xla, self.jax = root, root / "xla", root / "jax"
        self.manifest = write_sample(root) / "manifest.yaml"
        self.base = git(self.xla, "rev-parse", "HEAD").decode().strip()
        shutil.copytree(HERE / "workspace", self.jax, ignore=shutil.ignore_patterns("__pycache__"))
        git(self.jax, "init", "-q", "-b", "main")
        self.commit_jax(
            {
                ".gitignore": "/bazel-*\n/.jax_configure.bazelrc\n/.bazelrc.user\n",
                f"build/requirements_lock_3_{sys.version_info.minor}.txt": "",
                "third_party/xla/revision.bzl": f'XLA_COMMIT = "{self.base}"\n',
                "third_party/xla/workspace.bzl": _PIN_RULE,
                "third_party/xla/fix.patch": JAX_FIX,
            }
        )
        mock = shlex.join([sys.executable, str(HERE / "mock_bazel.py")])
        write(root, {"mock-bazel": Script(f'#!/bin/sh\nexec {mock} "$@"\n')})
        self.bazel = ["--bazel", root / "mock-bazel"]

    def commit_jax(self, files):
        write(self.jax, files)
        git(self.jax, "add", "-A")
        git(self.jax, "commit", "-q", "--allow-empty", "-m", "Change JAX")

    def edit_patch(self, name, old, new):
        write(self.manifest.parent, {f"patches/{name}.patch": (old, new)})
        path = self.manifest.parent / f"patches/{name}.patch"
        path.write_text(re.sub(r"(?m)^index .*\n", "", path.read_text()))  # The hashes no longer fit.

    def run(self, command, *args, code=0):
        return xlapatch(command, "--manifest", self.manifest, *args, code=code)

    def build(self, *args, code=0):
        return self.run("build", "--min-free=0", *self.bazel, *args, code=code)

    def plan(self, *args):
        return self.build("--dry-run", "--json", *args).json

    def calls(self):
        path = self.root / "calls.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
