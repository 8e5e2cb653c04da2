"""Results as Markdown tables, printed as they come."""


def header(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def verdict(ratio, target):
    """The ratio, and the target beside it."""
    return f"{ratio:,.1f}x", "" if target is None else f"{target:g}x" + ("" if ratio >= target else " (missed)")
