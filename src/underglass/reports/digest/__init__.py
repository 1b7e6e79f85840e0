"""Many runs, merged into what one report shows. Memory grows with what differs, not with the runs."""
