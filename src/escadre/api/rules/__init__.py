"""What admission refuses beyond the schema. Each rule is declared once, in CEL and in Python side by side."""
