"""Files in and out, and the checks on what a user passes in."""
