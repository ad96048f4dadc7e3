"""Rewrite the generated blocks, and exit with 1 if anything lacks a description or a place."""

import sys

from tools.manual.pages import generate, reference_pages


def main() -> int:
    pages = reference_pages()
    written, problems = generate(pages)
    for path, text in written.items():
        if text != pages[path]:
            path.write_text(text, encoding="utf-8")
            print(f"Rewrote {path}")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
