"""The engine with no tool."""
