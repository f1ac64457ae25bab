"""A local fleet of real API servers with simulated nodes."""
