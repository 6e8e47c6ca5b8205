"""Whether a step costs more in a long task: python -m benchmarks.long_task"""

from functools import partial

from benchmarks.app import RESULT_CHARS
from benchmarks.stack import attach, interleaved, ratios, running, spread, time_tasks

SHORT, LONG = 100, 1000
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


def stored(site):
    """The bytes of every row. Files grow in leaps, which would hide a difference."""
    sizes = [f"SELECT pg_column_size(t) AS size FROM {table} t" for (table,) in site.sql(TABLES)]
    return site.sql(f"SELECT sum(size) FROM ({' UNION ALL '.join(sizes)}) rows")[0][0]


def per_step(site, steps):
    """Milliseconds and bytes. Both lengths run as many steps in all."""
    before = stored(site)
    seconds = time_tasks(LONG // steps, "bulky", steps * RESULT_CHARS, steps=steps)
    return 1000 * seconds / LONG, (stored(site) - before) / LONG


def main():
    with running("--threads=1") as site:
        attach(site.env)
        sides = interleaved(partial(per_step, site, SHORT), partial(per_step, site, LONG))
    print(f"| For each step | Of {SHORT} | Of {LONG:,} | Ratio |")
    for place, (name, style) in enumerate([("Milliseconds", ".1f"), ("Bytes", ",.0f")]):
        short, long = ([figures[place] for figures in side] for side in sides)
        ratio = spread(ratios(long, short), ".2f")
        print(f"| {name} | {spread(short, style)} | {spread(long, style)} | {ratio} |")


if __name__ == "__main__":
    main()
