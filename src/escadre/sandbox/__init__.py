"""A local fleet of real API servers, with no containers and no root."""
