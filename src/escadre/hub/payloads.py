"""Leaves out of the cache the data of Secrets and ConfigMaps that nothing propagates, such as Helm's releases."""

from escadre.api import marks
from escadre.builtin import PAYLOAD_FIELDS
from escadre.decisions.policy_matching import matches
from escadre.interning import interned
from escadre.objects import GroupKind, Object, annotations_of, ref_of
from escadre.pipeline.attachments import possible_parents
from escadre.pipeline.view import HubView

_KINDS = (GroupKind("", "Secret"), GroupKind("", "ConfigMap"))
_SMALL = 2048  # Less data is cheaper to keep than to read again.


class WithoutPayload(dict[str, object]):
    """A template whose data was left out. It is read again before a stage gets it for anything that `is_wanted`."""


def is_large(template: Object) -> bool:
    if ref_of(template).identity.group_kind not in _KINDS:
        return False
    return sum(len(text) for name in PAYLOAD_FIELDS for text in (template.get(name) or {}).values()) > _SMALL


def is_wanted(view: HubView, template: Object) -> bool:
    """Whether the template has a binding or may get one. Only a binding's template is ever sent to a member."""
    identity = ref_of(template).identity
    return bool(
        view.binding_for(identity)
        or any(matches(policy, template) for policy in view.policies_for(identity))
        or possible_parents(view, template)
    )


def without_payload(template: Object) -> Object:
    annotations = {key: value for key, value in annotations_of(template).items() if key != marks.LAST_APPLIED}
    rest = {name: part for name, part in template.items() if name not in PAYLOAD_FIELDS}
    return WithoutPayload(interned(rest | {"metadata": {**template["metadata"], "annotations": annotations}}))
