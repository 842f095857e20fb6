"""The images as the engine sees them: pyramids, their common frame, and windows."""
