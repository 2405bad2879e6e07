"""Finds the flags in a YAML file, such as a workflow, a Compose file or a Kubernetes job."""

from collections.abc import Iterator

import yaml

from xlapatch.errors import BadInput
from xlapatch.flags.arguments import VARIABLE
from xlapatch.flags.written import SourceLines, WrittenFlags, flags_in_value, with_unknowns


def flags_in_yaml(text: str, shown: str) -> list[WrittenFlags]:
    """Raises BadInput if the text is not YAML, as a template may not be."""
    source, seen = SourceLines(text, shown), set[tuple[int, str]]()

    def visit(node: yaml.Node, name: str) -> Iterator[WrittenFlags]:
        if (id(node), name) in seen:  # An alias may lead back to its own anchor.
            return
        seen.add((id(node), name))
        if isinstance(node, yaml.ScalarNode):
            value = source.locate(node.value, node.start_mark.index, node.end_mark.index)
            place = source.place(node.start_mark.line + 1)
            yield from flags_in_value(name, with_unknowns(value) if name == VARIABLE else value, place)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                yield from visit(item, name)
        else:
            fields = [(key.value if isinstance(key.value, str) else "", value) for key, value in node.value]
            # Kubernetes writes a variable as `name: XLA_FLAGS` and `value: ...`.
            variable = next((it.value for key, it in fields if key == "name" and isinstance(it.value, str)), "")
            for key, item in fields:
                yield from visit(item, variable if key == "value" else key)

    try:
        documents = list(yaml.compose_all(text, Loader=yaml.BaseLoader))
        return [flags for document in documents for flags in visit(document, "")]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise BadInput("it cannot be parsed as YAML", "", source.place(mark.line + 1 if mark else 1)) from None
