"""All that names an x86-64 register or instruction. Bytes in, bytes out: no live process."""
