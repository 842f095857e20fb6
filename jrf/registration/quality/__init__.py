"""The error, the choice of model and the verdict."""
