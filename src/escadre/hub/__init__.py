"""The reconcilers that turn templates and policies into Works, and reports into status."""
