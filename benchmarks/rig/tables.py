"""Results as Markdown, a row at a time."""

import os
import platform


def machine():
    system = f"{platform.system()} {platform.machine()}"
    return f"{system}, {os.cpu_count()} cores, Python {platform.python_version()}"


def table(title, *headers):
    print(f"\n{title}\n")
    row(*headers)
    print("|" + "---|" * len(headers))


def row(*cells):
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)
