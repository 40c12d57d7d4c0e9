"""Reads a job file's YAML into plain mappings, lists and text."""

from typing import Any, ClassVar

import yaml

from keyfold.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 500_000  # With each alias written out, since aliases of aliases multiply.
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_FALSE_SPACE = "\xa0"  # To YAML it is a letter, so one after `key:` or in an indent changes the meaning.
_RETYPE = "there is a no-break space, as in text from a web page, here or just above"


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the typed models to read: to YAML a column `no` is false, and `010` is 8."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, content: bytes | str) -> None:
        super().__init__(content)
        self.depth = 0
        self.sizes: dict[yaml.Node, tuple[int, int]] = {}  # Each finished node's values and depth.

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        mark = self.peek_event().start_mark
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_DEPTH} deep", problem_mark=mark)
        is_alias, node = self.check_event(yaml.AliasEvent), super().compose_node(parent, index)
        assert node
        if not is_alias:
            sizes = [self.sizes[part] for part in _parts(node)]
            self.sizes[node] = 1 + sum(values for values, _ in sizes), 1 + max((depth for _, depth in sizes), default=0)
        self.depth -= 1
        # An alias of a node that is not finished stands within that node.
        if node not in self.sizes or self.depth + self.sizes[node][1] > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_DEPTH} deep through an alias", problem_mark=mark)
        if self.sizes[node][0] > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"its aliases make over {MAX_VALUES:,} values", problem_mark=mark)
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if not node.style and _FALSE_SPACE in node.value:
            raise yaml.MarkedYAMLError(problem=_RETYPE, problem_mark=node.start_mark)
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


def _parts(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _has_false_space(content: bytes | str, error: yaml.MarkedYAMLError) -> bool:
    lines = (content if isinstance(content, str) else content.decode(errors="replace")).splitlines()
    end = error.problem_mark.line + 1 if error.problem_mark else 0
    return error.problem == _RETYPE or any(_FALSE_SPACE in line for line in lines[max(end - 2, 0) : end])


def parse(content: bytes | str, file: str) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(f"{file}: a job file may hold {MAX_BYTES:,} bytes at most. Is this a data file?")
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if _has_false_space(content, error):
            raise InputError(f"{file}{line}: {_RETYPE}. Retype it, or quote the text that holds it.") from None
        hint = "Indent with spaces, and quote text that holds a colon or starts with a sign such as * or ?."
        raise InputError(f"{file}{line}: {error.problem}. {hint if error.context else 'Mend the YAML.'}") from None
    except (ValueError, KeyError, AttributeError):  # What PyYAML raises for `!!int x` and its like.
        raise InputError(f"{file}: a value does not fit its !!tag. Remove the tag.") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: this is not text in UTF-8. Save the job file as UTF-8.") from None
