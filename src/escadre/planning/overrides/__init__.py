"""Adapting one manifest to one cluster."""

from escadre.planning.overrides.policies import Change, Overridden, OverrideFailure, apply_overrides

__all__ = ["Change", "Overridden", "OverrideFailure", "apply_overrides"]
