"""Adapting one manifest to one cluster."""

from escadre.planning.overrides.policies import HIDDEN, Change, Overridden, OverrideFailure, apply_overrides

__all__ = ["HIDDEN", "Change", "Overridden", "OverrideFailure", "apply_overrides"]
