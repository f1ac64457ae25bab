"""Fields that are stored but have no effect. Setting one gives a warning; the row goes when the field is built."""

from typing import Any

from escadre.api.binding import BindingSpec
from escadre.api.cluster import ClusterSpec
from escadre.api.config import Customizations
from escadre.api.policy import PropagationSpec
from escadre.api.rules.rule import Rule

UNHONOURED: tuple[Rule[Any], ...] = (
    Rule(
        PropagationSpec,
        "association",
        "has no effect; set propagateDeps to send dependencies along",
        "!has(self.association) || !self.association",
        lambda spec, _: not spec.association,
    ),
    Rule(
        ClusterSpec,
        "impersonatorSecretRef",
        "has no effect: Escadre does not proxy requests to members",
        "!has(self.impersonatorSecretRef)",
        lambda spec, _: spec.impersonator_secret_ref is None,
    ),
    Rule(
        BindingSpec,
        "components",
        "has no effect: Escadre schedules by replicas and replicaRequirements",
        "!has(self.components) || size(self.components) == 0",
        lambda spec, _: not spec.components,
    ),
    Rule(
        Customizations,
        "componentResource",
        "is never called: Escadre schedules by replicaResource",
        "!has(self.componentResource)",
        lambda scripts, _: scripts.component_resource is None,
    ),
)
