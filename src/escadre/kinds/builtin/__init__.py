"""The rules of Kubernetes' own kinds, one module per family."""
