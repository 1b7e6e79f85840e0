"""Follows which bits are undefined through each instruction. See docs/data-flow.md.

`compiler.program` turns an instruction's flows into steps, and `propagate.h` runs them in the target.
"""
