"""A manifest's `kind` says how the rest of a model's folder is read."""

import json

import pytest

from small_grids import PRETRAINED
from voltfold.grid_cases.stored import NewerFormatError, UnreadableError
from voltfold.models.model_file import MANIFEST, model_files, parse_card, read_card, read_model

FORMAT_1 = PRETRAINED.parents[3] / "tests/service/stored/kept/0.1.0/data/models"


def manifest_with(name, **changes):
    fields = json.loads((FORMAT_1 / name / "versions/1" / MANIFEST).read_bytes())
    del fields["sha256"]
    return json.dumps(fields | changes).encode()


def test_a_grids_card_of_format_1_gets_its_kind_and_is_saved_with_it():
    folder = FORMAT_1 / "local/versions/1"
    assert "kind" not in json.loads((folder / MANIFEST).read_bytes())
    saved = json.loads(model_files(read_model(folder), read_card(folder))[MANIFEST])
    assert (saved["kind"], saved["format_version"]) == ("grid", 2)


@pytest.mark.parametrize(
    ("name", "kind"), [("local", "hybrid"), ("lattice", "grid"), ("local", "other"), ("local", 3)]
)
def test_a_card_whose_fields_are_not_those_of_its_kind_is_damaged(name, kind):
    with pytest.raises(UnreadableError, match="damaged"):
        parse_card(manifest_with(name, kind=kind))


def test_an_unknown_kind_of_a_later_format_asks_for_an_upgrade():
    with pytest.raises(NewerFormatError, match="upgrade"):
        parse_card(manifest_with("local", kind="other", format_version=3))
