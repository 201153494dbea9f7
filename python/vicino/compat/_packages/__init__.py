"""Adapters that are reached only under the replaced names. `_finder.py` lists those."""
