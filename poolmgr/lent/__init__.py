"""The folder that an entry with PYTHON has first on its PYTHONPATH.

The folder that really holds `poolmgr` and `ubb` may be a site-packages, whose other packages must stay out of
the entry's environment. This one holds only those two names, and each leads to the real package.
"""
