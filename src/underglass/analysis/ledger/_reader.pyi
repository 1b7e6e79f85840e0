def scan(
    memory: int, page_map: int, settings: bytes, leaves: bytes, regions: bytes, values: bytes, /
) -> tuple[bytes, bytes]:
    """A LeakResult and its LossRecords. `leaves` has the base and the address of each, sorted."""
