"""All that names an x86-64 register or instruction. Only vector_state.py touches a live process."""
