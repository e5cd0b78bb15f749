"""Draws the README's chart as SVG."""

from collections.abc import Mapping

_COLOURS = {"turnloom": "#0f766e", "by hand": "#94a3b8", "official SDK": "#64748b", "pydantic-ai": "#cbd5e1"}
_WIDTH, _LEFT, _MAX_BAR_WIDTH, _BAR, _GAP = 760, 250, 380, 15, 14


def chart(micros: Mapping[str, Mapping[str, float]]) -> str:
    """A group of bars for each wire, from its runners' microseconds an event."""
    shapes, y = (
        ['<text x="16" y="26" font-size="15" font-weight="600">CPU time per event (each wire to its own scale)</text>'],
        46,
    )
    for wire, times in micros.items():
        scale = _MAX_BAR_WIDTH / max(times.values())
        shapes.append(f'<text x="16" y="{y + 11}" font-weight="600">{wire}</text>')
        for name in (name for name in _COLOURS if name in times):
            width = max(times[name] * scale, 2)
            ratio = "" if name == "turnloom" else f" ({times[name] / times['turnloom']:.1f}\N{MULTIPLICATION SIGN})"
            shapes += (
                f'<text x="{_LEFT - 8}" y="{y + 11}" text-anchor="end">{name}</text>',
                f'<rect x="{_LEFT}" y="{y + 1}" width="{width:.1f}" height="{_BAR - 3}" fill="{_COLOURS[name]}"/>',
                f'<text x="{_LEFT + width + 6:.1f}" y="{y + 11}">{times[name]:.1f} µs{ratio}</text>',
            )
            y += _BAR
        y += _GAP
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" width="{_WIDTH}" height="{y}"'
    style = ' font-family="system-ui, sans-serif" font-size="12" fill="#0f172a">'
    return "\n".join((opening + style, '<rect width="100%" height="100%" rx="8" fill="#fff"/>', *shapes, "</svg>\n"))
