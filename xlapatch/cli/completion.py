"""Print the script that makes a shell complete xlapatch's commands, options and patch names."""

import argparse

from argcomplete.shell_integration import shellcode

EXAMPLE = 'xlapatch completion fish | source\n  eval "$(xlapatch completion bash)"'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def run(args: argparse.Namespace) -> int:
    print(shellcode(["xlapatch"], shell=args.shell))
    return 0
