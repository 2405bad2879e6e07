#!/usr/bin/env bash
# Installs what `check` and a quick build need on Ubuntu 26.04.
# TensorFlow's newer wheels need libc++, and clang 19 or later, which is not the default of Ubuntu 24.04.
set -euo pipefail

sudo apt-get update -qq
sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
  binutils clang g++ libc++-dev libc++abi-dev
