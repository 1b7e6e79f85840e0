"""Captures a call's arguments and result in the target, and shows them in the controller."""
