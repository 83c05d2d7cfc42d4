"""A template either parses a message exactly as the JSON parser does, or does not match it."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.telemetry.input_config import InputLimits
from stream_explainer.telemetry.messages.base import InvalidMessageError
from stream_explainer.telemetry.messages.json_template import TEXT_COLUMN, JsonTemplate
from stream_explainer.telemetry.messages.json_values import convert_to_number, parse_object

MESSAGE_FORMAT = '{"a_long_key_name":%s,"host":"%s", "cores":[%s,%s]}'
TEMPLATE = JsonTemplate.build_from_example((MESSAGE_FORMAT % (1, "n", 2, 3)).encode(), [0, TEXT_COLUMN, 1, 2])
VALID_TOKENS = st.one_of(
    st.integers(-(2**64), 2**64).map(str),
    st.floats().map(repr),
    st.floats(-1e10, 1e10).map("{:.6f}".format),
    st.sampled_from(["-nan", "null", "-0", "1E400", str(2**52), "0.000000000000000001"]),
)
ANY_TOKENS = st.one_of(VALID_TOKENS, st.text('0123456789.-+eE"x[,', max_size=5))


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            ANY_TOKENS, st.text(max_size=4), VALID_TOKENS, ANY_TOKENS, st.sampled_from([None, None, 7, -1])
        ),
        min_size=1,
        max_size=5,
    )
)
def test_template_matches_parser(cases):
    messages = [(MESSAGE_FORMAT % case[:4]).encode(errors="ignore")[: case[4]] for case in cases]
    rows = TEMPLATE.parse_messages(messages)
    for row, index in enumerate(rows.message_indices):
        try:
            parsed = parse_object(messages[index], InputLimits())
        except InvalidMessageError:
            raise AssertionError(f"the parser rejects {messages[index]}") from None
        exact = [convert_to_number(item) for item in (parsed["a_long_key_name"], *parsed["cores"])]
        np.testing.assert_array_equal(rows.values[row], np.array(exact, float))
        assert rows.texts[0][row] == parsed["host"]
        for column, value in enumerate(exact):
            if isinstance(value, int) and value >= 2**52:
                assert int(rows.values[row, column]) + int(rows.residuals[row, column]) == value


@given(
    st.lists(
        st.tuples(VALID_TOKENS, st.from_regex(r"[a-z0-9.]{0,9}", fullmatch=True), VALID_TOKENS, VALID_TOKENS),
        min_size=1,
        max_size=5,
    )
)
def test_well_formed_rows_match(cases):
    assert TEMPLATE.parse_messages(
        [(MESSAGE_FORMAT % case).encode() for case in cases]
    ).message_indices.tolist() == list(range(len(cases)))
