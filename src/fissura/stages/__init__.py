"""The interchangeable steps of a pipeline."""
