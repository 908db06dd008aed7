import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voltfold.grid_cases.text import decoded

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(st.text("ab 1,°µäß€∠Ж电", min_size=1))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_taken_for_a_code_page(encoding, text):
    assert decoded(text.encode(encoding)) == text


@seeded
@given(st.text("ab 1,°µäßé"))
@pytest.mark.parametrize("code_page", ["windows-1252", "cp437"])
def test_what_is_not_utf_8_is_in_the_code_page(code_page, text):
    assert decoded(f"ö {text}".encode(code_page), code_page) == f"ö {text}"


def test_any_bytes_give_a_text():
    assert decoded(bytes(range(256))) == bytes(range(256)).decode("latin-1")
