import pytest


def slow(*values, id=None):
    """One case of a parametrized test, which the everyday suite leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, id=id)
