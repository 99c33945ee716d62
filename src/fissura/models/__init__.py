"""Trained weights, their records, and the runtime that runs them."""
