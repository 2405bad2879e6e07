#!/usr/bin/env bash
# Installs what `check` and a quick build need on an Ubuntu runner. TensorFlow's newer wheels are built on libc++.
set -euo pipefail

sudo apt-get update -qq
sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
  binutils clang g++ libc++-dev libc++abi-dev
