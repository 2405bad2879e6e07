"""Print the JSON Schema of manifest.yaml, with which an editor can check and complete it."""

import argparse
import json

from xlapatch.manifest.load import json_schema

EXAMPLE = "xlapatch schema > manifest.schema.json"


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
