"""Print the JSON Schema of manifest.yaml, with which an editor can check and complete it."""

import argparse

EXAMPLE = "xlapatch schema > manifest.schema.json"


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    import json

    from xlapatch.manifest.json_schema import manifest_schema

    print(json.dumps(manifest_schema(), indent=2))
    return 0
