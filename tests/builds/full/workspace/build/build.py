"""Takes the arguments of JAX's script of this name, and is as careless with them."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["build"])
for name in ("wheels", "python_version", "local_xla_path", "output_path", "bazel_path", "cuda_compute_capabilities"):
    parser.add_argument(f"--{name}")
for name in ("bazel_options", "bazel_startup_options"):
    parser.add_argument(f"--{name}", action="append", default=[])
args = parser.parse_args()

options = [f'--override_repository=xla="{args.local_xla_path}"', *args.bazel_options]
Path(".jax_configure.bazelrc").write_text("".join(f"build {option}\n" for option in options))
targets = ["//:jax" if wheel == "jax" else f"//jaxlib/tools:{wheel}" for wheel in args.wheels.split(",")]
if subprocess.call(" ".join([args.bazel_path, *args.bazel_startup_options, "build", *targets]), shell=True):
    sys.exit("Bazel failed.")

suffix = next((option.split("=")[-1] for option in options if "ML_WHEEL_VERSION_SUFFIX" in option), "selfbuilt")
for folder in ("bazel-bin/dist", "bazel-bin/jaxlib/tools/dist"):
    for wheel in Path(folder).glob(f"*{suffix}-*.whl"):
        shutil.copy(wheel, args.output_path)
