"""Debug information: a threaded native reader and its Python face. Start at info.DebugInfo."""
