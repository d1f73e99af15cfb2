"""Stick-figure pictures of clips. Only `figures` imports matplotlib."""
