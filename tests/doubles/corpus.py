"""A corpus on disk. With `--set corpus=FILE`, a recipe's text workloads need no download."""

PASSAGES = [
    f"Note {n}: " + " ".join(f"w{n}x{i}" for i in range(2 + n % 9)) + "?" for n in range(200)
]


def write_corpus(folder):
    path = folder / "notes.txt"
    path.write_text("\n\n".join(PASSAGES))
    return path
