"""Stands in for Bazel where a test needs it to misbehave, or has no need of a compiler. $MOCK_BAZEL says how."""

import json
import os
import runpy
import shlex
import sys
import time
from pathlib import Path

way = os.environ.get("MOCK_BAZEL", "")
if sys.argv[1:] == ["--version"]:
    print(f"bazel {os.environ.get('MOCK_BAZEL_VERSION', '7.7.1')}")
    sys.exit()

lines = Path(".jax_configure.bazelrc").read_text().splitlines()
options = [word for line in lines for word in shlex.split(line)[1:]]
if "cquery" in sys.argv:
    xla = next(option.partition("=xla=")[2] for option in options if option.startswith("--override_repository"))
    file = sys.argv[-1].removeprefix("@xla//").replace(":", "/")
    if way != "mute":
        print(json.dumps({"location": f"{'/downloaded' if way == 'stock' else xla}/{file}:1:1"}))
    sys.exit()

with open("../calls.jsonl", "a") as calls:
    print(json.dumps({"words": sys.argv[1:], "options": options, "pid": os.getpid()}), file=calls)
print("INFO: Reading rc options:", *options)
print("[1,200 / 4,800] Compiling xla/service/gpu/combiner.cc", flush=True)

if way == "hang":
    time.sleep(600)
elif way.startswith("edit "):
    Path(way.removeprefix("edit ")).write_text("// Typed while it built.\n")
elif way.startswith("fail "):
    sys.exit(way.removeprefix("fail "))

suffix = next(option.rpartition("=")[2] for option in options if "VERSION_SUFFIX" in option)
Path("bazel-bin/dist").mkdir(parents=True, exist_ok=True)
for target in (word for word in sys.argv if word.startswith("//")):
    name = target.rpartition(":")[2].replace("cuda", "cuda12").replace("rocm", "rocm7").replace("-", "_")
    if way != f"skip {name}":
        runpy.run_path("pack.py")["pack"](f"bazel-bin/dist/{name}-0.10.2{suffix}-py3-none-any.whl")
