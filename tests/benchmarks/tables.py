"""Prints Markdown tables, a row at a time."""


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(title, *cells):
    print(f"\n### {title}\n")
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")
