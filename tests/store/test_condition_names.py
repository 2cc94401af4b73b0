import pytest

from bids_app.errors import InputError
from bids_app.store.pooling import require_one_spelling


@pytest.mark.parametrize(
    ("first", "second"),
    [("stop", "STOP"), ("go left", "go_left"), ("1", "1.0"), ("arr\u00eat", "arre\u0302t")],
)
def test_two_spellings_are_refused_unless_someone_has_both(first, second):
    with pytest.raises(InputError, match=f"sub-2 has the condition '{second}', and sub-1"):
        require_one_spelling({"sub-1": ["cue", first], "sub-2": ["cue", second]})
    require_one_spelling({"sub-1": [first], "sub-2": [second], "sub-3": [first, second]})


@pytest.mark.parametrize(
    ("first", "second"), [("CS+", "CS-"), ("a", "A"), ("1", "10"), ("-1", "1")]
)
def test_distinct_conditions_are_not_taken_for_one(first, second):
    with pytest.raises(InputError, match="'Cue'"):
        require_one_spelling({"sub-1": [first, "cue"], "sub-2": [second, "Cue"]})
