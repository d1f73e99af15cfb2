"""Keeping what hands and feet touch, when a motion gets another body."""
