"""A manifest as a person may see it."""

import re
from typing import Any

import msgspec

from escadre.dialects.objects import Object, annotations_of, labels_of
from escadre.planning.claims import claimed
from escadre.planning.overrides import HIDDEN

_PUBLIC_IN_A_SECRET = frozenset({"apiVersion", "kind", "metadata", "type", "immutable"})
# kubectl and other tools keep a copy of the whole object in an annotation.
_HOLDS_A_COPY = re.compile(r'"(?:data|stringData)"\s*:')


def shown(manifest: Object) -> Object:
    """Without the policy's claim, whose ID a plan cannot know, and without a Secret's values."""
    labels, annotations = claimed(labels_of(manifest), annotations_of(manifest), None)
    if manifest["kind"] == "Secret":
        manifest = {key: value if key in _PUBLIC_IN_A_SECRET else _hidden(value) for key, value in manifest.items()}
        annotations = {key: HIDDEN if _HOLDS_A_COPY.search(text) else text for key, text in annotations.items()}
    metadata = {**manifest["metadata"], "labels": labels, "annotations": annotations}
    manifest = {**manifest, "metadata": {key: value for key, value in metadata.items() if value}}
    in_order: Object = msgspec.to_builtins(manifest, order="sorted")
    return in_order


def _hidden(value: Any) -> Any:
    return dict.fromkeys(value, HIDDEN) if isinstance(value, dict) else HIDDEN
