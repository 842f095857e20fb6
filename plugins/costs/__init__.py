"""Terms of the registration's cost."""
