"""Reads C++, protos, BUILD files and Python for every other package, without a compiler."""
