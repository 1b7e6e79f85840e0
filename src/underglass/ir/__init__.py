"""The machine-independent intermediate representation; see docs/ir.md."""
