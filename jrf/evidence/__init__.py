"""Generalized evidence theory (Deng 2015): mass functions that may give mass to the empty set.

The empty set stands for "none of the frame's labels".

>>> first = Mass({("a",): 0.1, ("b",): 0.2, (): 0.7}, frame="abc")
>>> second = Mass({("a",): 0.1, ("b", "c"): 0.1, (): 0.8}, frame="abc")
>>> both = combine(first, second)
>>> round(both[("b",)], 4), round(both[()], 4), both.decide()
(0.2933, 0.56, None)
"""

from jrf.evidence.mass import Mass, combine, conflict

__all__ = ["Mass", "combine", "conflict"]
