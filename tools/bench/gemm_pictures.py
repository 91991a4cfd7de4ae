"""Draws docs/images: gemm's tile order, and its speed from kiln-gemm-vs-cublaslt's output."""

import argparse
import csv
import html
import math
from pathlib import Path

IMAGES = Path(__file__).resolve().parents[2] / "docs/images"
COLOURS = ["#2f7ed8", "#e07b1a", "#2a9d6f"]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{html.escape(words)}</text>'


def write(name: str, width: int, height: int, shapes: list[str]) -> None:
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {font}>'
    paper = f'<rect width="{width}" height="{height}" fill="#fff"/>'
    (IMAGES / name).write_text("\n".join([head, paper, *shapes, "</svg>\n"]))


def draw_tile_order() -> None:
    rows, columns, blocks, side = 8, 12, 16, 28
    shapes = []
    for left, band in ((20, 1), (400, 4)):
        first_wave = set()
        for number in range(rows * columns):
            which, within = divmod(number, band * columns)
            row = which * band + within % band
            column = within // band if which % 2 == 0 else columns - 1 - within // band
            wave = number // blocks
            if wave == 0:
                first_wave |= {("a", row), ("w", column)}
            x, y = left + column * side, 34 + row * side
            fill = ["#9cc3f0", "#f6cfa5", "#eee"][min(wave, 2)]
            square = f'x="{x}" y="{y}" width="{side}" height="{side}"'
            shapes += [f'<rect {square} fill="{fill}" stroke="#fff"/>']
            shapes += [text(x + side / 2, y + 19, str(number))]
        shapes.append(
            text(
                left + columns * side / 2,
                22,
                f"Bands of {band}: a wave of {blocks} reads {len(first_wave)} strips",
            )
        )
    write("tile-order.svg", 756, 274, shapes)


def draw_speed(series: list[str]) -> None:
    def y_of(ratio: float) -> float:
        return 270 - 240 * math.log(ratio / 0.7) / math.log(5 / 0.7)

    shapes = [text(400, 312, "M"), text(10, 16, "speed-up over cuBLASLt", "start")]
    for ratio in (0.8, 1, 1.5, 2, 3, 4):
        shapes.append(
            f'<path d="M50 {y_of(ratio):.0f}H750" stroke="{"#333" if ratio == 1 else "#ddd"}"/>'
        )
        shapes.append(text(44, y_of(ratio) + 4, f"{ratio}x", "end"))
    shapes += [text(70 + 44 * power, 292, str(2**power)) for power in range(0, 16, 3)]
    for i, (label, path) in enumerate(each.split("=", 1) for each in series):
        shapes.append(text(740, 40 + 18 * i, label, "end", COLOURS[i]))
        for row in csv.DictReader(
            line for line in Path(path).read_text().splitlines() if not line.startswith("#")
        ):
            x, y = (
                70 + 44 * math.log2(int(row["M"])) + 8 * (i - 1),
                y_of(float(row["speedup"])),
            )
            shapes.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="2.5" fill="{COLOURS[i]}"/>')
    write("gemm-speed.svg", 760, 320, shapes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", nargs="+", help="up to three, as LABEL=CSV")
    draw_speed(parser.parse_args().series)
    draw_tile_order()
