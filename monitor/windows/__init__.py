"""Sliding windows, by time and by count."""
