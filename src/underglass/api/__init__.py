"""Processes and files as users see them: functions, points and patches."""
