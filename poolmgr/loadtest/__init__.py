"""Load testing. A load from `loads` runs on a real domain (`generator`) or on the core alone (`simulation`).

Both give the same kind of report (`results`).
"""
