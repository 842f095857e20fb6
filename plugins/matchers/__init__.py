"""Ways to propose where one image lies against another."""
