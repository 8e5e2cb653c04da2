"""Learners whose models can be read: a C4.5 tree, and the ordered rules of PART and RIPPER.

Throughout, `counts` are sums of row weights, where the average training row weighs 1. A "number" is a numeric feature,
and a "category" a categorical one.
"""
