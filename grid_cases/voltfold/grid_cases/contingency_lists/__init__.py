"""Contingency lists as users keep them: CSV, PSS/E's .con, and MATPOWER's change table."""

import re

from voltfold.grid_cases.contingency_lists.change_table import read_change_table
from voltfold.grid_cases.contingency_lists.con_file import read_con
from voltfold.grid_cases.contingency_lists.csv_list import read_csv_list
from voltfold.grid_cases.contingency_lists.entries import ContingencyList, refusal

_CON = re.compile(
    r"^[ \t]*(END[ \t]*(/.*)?$|(OPEN|TRIP|DISCONNECT) +\w+ +FROM |(SINGLE|DOUBLE) +\w+ +IN )",
    re.IGNORECASE | re.MULTILINE,
)
_MATLAB = re.compile(r"^[ \t]*\w+[ \t]*=[ \t]*\[", re.MULTILINE)


def read_contingency_list(text: str) -> ContingencyList:
    """The content tells the format."""
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    if "\0" in text:
        raise refusal("is not a text file. From a spreadsheet, save it as CSV.")
    read = (
        read_change_table
        if _MATLAB.search(text)
        else read_con
        if _CON.search(text)
        else read_csv_list
    )
    if not (found := read(text)).entries:
        raise refusal("holds no contingency.")
    return found
