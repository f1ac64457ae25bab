"""The wire types, one module per API group: the single source of the CRDs."""
