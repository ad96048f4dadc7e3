"""Users' tables, traces and corpora, read as people save them."""
