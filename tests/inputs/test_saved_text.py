import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from k3repro.core.errors import BadInput
from k3repro.inputs.saved_text import decode
from k3repro.inputs.traces import RequestShape, read_trace

PATH = Path("f.txt")


@pytest.mark.parametrize("code_pages", [False, True])
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example(text="")
@example(text="ab\0cd é")
@example(text="\x1b[0m\x07é€")
@example(text="ÃÂ©®你好")
@example(text='<meta charset="windows-1252"> é')
def test_valid_utf_8_is_never_taken_for_another_encoding(code_pages, text):
    assert decode(PATH, text.encode(), code_pages=code_pages) == text


@pytest.mark.parametrize("code_pages", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("text", ["Hi", "a: é\n你好 😀\n"])
def test_unicode_reads_the_same_however_it_was_saved(text, bom, encoding, code_pages):
    data = (bom + text.replace("\n", "\r\n")).encode(encoding)
    assert decode(PATH, data, code_pages=code_pages) == text


def test_a_line_of_utf_16_is_counted_by_its_characters():
    with pytest.raises(BadInput, match=r"f\.txt:2: "):
        decode(PATH, "上上\nb".encode("utf-16") + b"\x00\xdcc\x00")


@pytest.mark.parametrize("end", [b"", b"."], ids=["even length", "odd length"])
def test_a_damaged_byte_is_refused_with_its_line(end):
    with pytest.raises(BadInput, match=r"f\.txt:3: this is not UTF-8"):
        decode(PATH, "Café?\nTwo?\n".encode() + b"Thr\xffe?" + end)


def test_damaged_utf_16_is_refused_with_its_line():
    with pytest.raises(BadInput, match=r"f\.txt:3: "):
        decode(PATH, "One\nTwo\n\ud800 three".encode("utf-16", "surrogatepass"))


@pytest.mark.parametrize("data", [
    "Größe\ntime (µs);isl;osl\n0;1\u2019024;8\n1500000;20;9".encode("cp1252"),
    "記録、東京\ntime_s,isl,osl\n0,1024,8\n1.5,20,9".encode("shift_jis"),
], ids=["Windows-1252", "bytes that it lacks"])  # fmt: skip
def test_a_trace_may_be_in_a_code_page(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    assert read_trace(tmp_path / "t.csv") == [RequestShape(1024, 8, 0), RequestShape(20, 9, 1.5)]


def test_the_library_is_not_imported_until_a_file_is_read():
    code = "import sys, k3repro.inputs.saved_text; print('charset_normalizer' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
