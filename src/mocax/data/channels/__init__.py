"""Derived channels, stored beside a dataset."""
