# shellcheck shell=bash
# Sourced by .ci/run. It installs the real programs that tests drive, from Debian's packages and conda-forge.
# Where it has the means to install them all, it lets no test be skipped for lack of one.
REQUIRE_PROGRAMS=1

packages=()
# XLA's own tests need googletest's source.
[[ -d /usr/src/googletest ]] || packages+=(googletest)
for pair in quilt:quilt g++:g++ clang++:clang c++filt:binutils curl:curl ps:procps shellcheck:shellcheck chromedriver:chromium-driver; do
  command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
done
as_root=()
[[ $EUID == 0 ]] || as_root=(sudo -n)
if ((${#packages[@]})); then
  if command -v apt-get >/dev/null && "${as_root[@]}" true 2>/dev/null; then
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
  else
    echo "Some tests will be skipped. To run them, install: ${packages[*]}" >&2
    REQUIRE_PROGRAMS=
  fi
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/xlapatch-ci
if [[ ! -x $prefix/bin/bazel || ! -x $prefix/bin/actionlint ]] && command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge bazel=7.7.1 actionlint
fi
if [[ -x $prefix/bin/bazel ]]; then
  # Just these two go on the PATH, so that no other program there hides the system's.
  mkdir -p "$prefix/chosen"
  printf '#!/bin/sh\nJAVA_HOME=%q exec %q "$@"\n' "$prefix/lib/jvm" "$prefix/bin/bazel" >"$prefix/chosen/bazel"
  chmod +x "$prefix/chosen/bazel"
  ln -sf ../bin/actionlint "$prefix/chosen/actionlint"
  PATH=$prefix/chosen:$PATH
else
  echo "micromamba is not installed, so Bazel and actionlint are used only if they are on the PATH." >&2
  REQUIRE_PROGRAMS=
fi
export REQUIRE_PROGRAMS
