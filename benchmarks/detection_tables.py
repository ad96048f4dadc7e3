"""The targets of the detection benchmarks, and their tables."""

POWER = 0.95
MOST_FALSE_ALARMS = 0.01
RUNS = 10_000


def print_table(head, rows):
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)
