"""The reconcilers that make one member match its Works, and report on it."""
