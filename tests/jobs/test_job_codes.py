import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.jobs import job_codes
from stream_explainer.jobs.job_codes import (
    MAX_JOB_ID_LENGTH,
    NO_JOB,
    UNKNOWN_JOB,
    encode_job_id,
    encode_job_ids,
    encode_job_numbers,
    export_job_ids,
    get_job_id,
    get_member_jobs,
    has_job,
    import_job_ids,
    is_job_known,
)
from stream_explainer.jobs.job_id_table import JobIdTable

JOB_IDS = [
    *[
        "4119",
        "4119_3",
        "4119_4",
        "4119+1",
        "4119.1",
        "4119.10",
        "4119.pbs",
        "f2Zr8Kq",
        "\u01922Zr8Kq",
        "7;12",
    ],
    *map(str, [412345678901234567, 412345678901234568, 2**62 - 1, 2**62, 2**64 - 1, 10**30]),
]


def test_ids_are_distinct_and_round_trip():
    codes = encode_job_ids(JOB_IDS)
    assert len(set(codes)) == len(JOB_IDS)
    assert has_job(codes).all()
    assert list(map(get_job_id, codes)) == JOB_IDS


@pytest.mark.parametrize("text", ["4119", " 4119 ", "004119", "4119.0", "4119;", "4119;4119", "0;4119"])
def test_decimal_id_equals_code(text):
    assert encode_job_id(text) == 4119


def test_hashed_code_is_stable():
    """Snapshots, model files and `rekey` messages store this value."""
    assert encode_job_id("4119_3") == 6939845156556988172


@pytest.mark.parametrize("text", ["", " ", ";", "N/A", "nan", "None", "(null)", "-"])
def test_placeholder_gives_empty_code(text):
    assert (encode_job_id(text), encode_job_id(text, NO_JOB)) == (UNKNOWN_JOB, NO_JOB)


@pytest.mark.parametrize("text", ["-1", "x" * (MAX_JOB_ID_LENGTH + 1)], ids=["negative", "too long"])
def test_invalid_id_is_unknown(text):
    assert encode_job_id(text, NO_JOB) == UNKNOWN_JOB


def test_unknown_job_differs_from_no_job():
    codes = encode_job_ids(["", "0", "7", "7_1"])
    assert codes.tolist() == sorted(set(codes.tolist()))
    assert is_job_known(codes).tolist() == [False, True, True, True]
    assert has_job(codes).tolist() == [False, False, True, True]
    assert list(map(get_job_id, codes[:2])) == [None, None]


@given(st.lists(st.sampled_from(JOB_IDS[:9]), min_size=1), st.randoms())
def test_job_list_is_a_set(members, generator):
    code = encode_job_id(";".join(members))
    generator.shuffle(members)
    assert encode_job_id(" ; ".join(members)) == code
    assert sorted(map(get_job_id, get_member_jobs(code))) == sorted(set(members))


@given(st.text() | st.text("0123456789;.-+_ "))
def test_normalized_id_has_same_code(text):
    if has_job(code := encode_job_id(text)):
        assert encode_job_id(get_job_id(code)) == code
        assert all(map(has_job, get_member_jobs(code)))


@given(st.lists(st.integers(-5, 2**64 - 1) | st.sampled_from([4119.5, 2**62 - 1, 2**62, np.nan])))
def test_numbers_match_their_text(numbers):
    residuals = [number - int(float(number)) if isinstance(number, int) else 0 for number in numbers]
    codes = encode_job_numbers(np.array(numbers, float), np.array(residuals, np.int16), NO_JOB)
    assert codes.tolist() == encode_job_ids(list(map(str, numbers)), NO_JOB).tolist()


def test_export_and_import(monkeypatch):
    codes = encode_job_ids(["", "0", "7", "4119_3", "7;12", "4119_3"])
    exported = export_job_ids(codes)
    assert sorted(exported) == ["4119_3", "7;12"]
    monkeypatch.setattr(job_codes, "_TABLE", JobIdTable(10, 100))
    assert (get_job_id(codes[3]), get_member_jobs(codes[4])) == (str(codes[3]), (codes[4],))
    import_job_ids(exported)
    assert (get_job_id(codes[3]), get_member_jobs(codes[4])) == ("4119_3", (7, 12))


@pytest.mark.parametrize(("max_entries", "max_characters"), [(2, 100), (100, 5)])
def test_table_evicts_least_recently_stored(max_entries, max_characters):
    table = JobIdTable(max_entries, max_characters)
    for code, job_id in [(1, "aa"), (2, "bb"), (1, "aa"), (3, "cc")]:
        table.store_job_id(code, job_id)
    assert list(map(table.find_job_id, (1, 2, 3))) == ["aa", None, "cc"]
