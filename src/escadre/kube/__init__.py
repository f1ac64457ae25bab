"""Credentials, client, discovery, informer and queue, for any cluster. Knows nothing of Escadre."""
