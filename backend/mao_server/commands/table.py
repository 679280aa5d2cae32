from collections.abc import Iterable, Sequence

lazy from wcwidth import ljust, width


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print one line per row, without wrapping or truncation, so that it can be piped."""
    lines = [[" ".join(str(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(ljust, line, widths, strict=True)).rstrip())
