"""What is special about a kind: replicas, dependencies, member-owned fields, status and health."""
