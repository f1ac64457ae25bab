"""JSON and YAML documents that live inside a string field."""

from functools import lru_cache
from typing import Any, Literal

import msgspec

from escadre.dialects.documents_json import read_json
from escadre.dialects.documents_tree import DocumentError, TreeBuilder
from escadre.dialects.documents_yaml import read_yaml, write_yaml

Language = Literal["json", "yaml"]

# Karmada writes these escaped. The same bytes mean that moving from it restarts no pod.
_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


@lru_cache(maxsize=4)  # Every cluster starts from the same text, and patches never change what they are given.
def parse_embedded(text: str, language: Language) -> list[Any]:
    """The documents in `text`, at least one. As for the program that reads it, a repeated key's last value wins."""
    # Tighter than for files: this runs in the control plane, where it holds up everyone else.
    tree = TreeBuilder(strict=False, max_values=200_000, max_alias_mib=1)
    if language == "yaml":
        read_yaml(text, tree)
        return [node.value for node in tree.documents] or [None]
    # Numbers keep their spelling: the application may tell 1.0 from 1, or need more than 64 bits.
    read_json(text, tree, numbers=msgspec.Raw)
    if len(tree.documents) != 1:
        line = tree.documents[1].line if tree.documents else 1
        raise DocumentError(line, "not valid JSON: expected exactly one value")
    return [tree.documents[0].value]


def write_embedded(document: Any, language: Language) -> str:
    if language == "yaml":
        return write_yaml(document, sort_keys=True)
    return msgspec.json.encode(document).decode().translate(_ESCAPES)
