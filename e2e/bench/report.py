"""The Markdown table."""

from dataclasses import replace

from e2e.bench.measure import Measurement, compute_percentile

HEADER = (
    "| Row | Work | Ours | p95 | Peer | p95 | Ratio | Floor |\n|---|---|--:|--:|--:|--:|--:|--:|"
)


def format_rows(name: str, local: Measurement, mao: Measurement | None) -> str:
    """Return one row for each peer that `local` has samples of, or else one beside `mao`."""
    peers = {key: replace(local, samples=samples) for key, samples in local.peer_samples.items()}
    rows = (_format_row(name, local, *peer) for peer in (peers or {"Mao": mao}).items())
    return "\n".join(rows)


def _format_row(name, local, peer_name, peer):
    peer_median, peer_p95 = _format_statistics(peer)
    floor = compute_percentile(local.floor, 50) if local.floor else None
    cells = [
        name,
        local.label,
        *_format_statistics(local),
        peer_median and f"{peer_name} {peer_median}",
        peer_p95,
        f"{_format_number(_compute_ratio(local, peer))}×" if peer and local.unit != "×" else "",
        f"{_format_number(floor)} {local.unit} (×{local.median / floor:.1f})" if floor else "",
    ]
    return f"| {' | '.join(cells)} |"


def _compute_ratio(local, peer):
    return local.median / peer.median if local.unit == "req/s" else peer.median / local.median


def _format_statistics(result):
    if result is None:
        return "", ""
    p95 = _format_number(compute_percentile(result.samples, 95)) if len(result.samples) >= 5 else ""
    return f"{_format_number(result.median)} {result.unit}", p95


def _format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
