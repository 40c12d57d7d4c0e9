"""Reads a job file's YAML into plain mappings, lists and text."""

from typing import Any, ClassVar

import yaml

from keyfold.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the typed models to read: to YAML a column `no` is false, and `010` is 8."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_DEPTH} deep", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuses a repeated setting, of which YAML would keep the last without a word."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f'"{key.value}" is set twice', problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def parse(content: bytes | str, file: str) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(f"{file}: a job file may hold {MAX_BYTES:,} bytes at most. Is this a data file?")
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces, and quote text that holds a colon or starts with a sign such as * or ?."
        raise InputError(f"{file}{line}: {error.problem}. {hint if error.context else 'Mend the YAML.'}") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: this is not text in UTF-8. Save the job file as UTF-8.") from None
