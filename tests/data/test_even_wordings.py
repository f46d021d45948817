from collections import Counter

from qgkit.data.options import DataOptions
from qgkit.data.splits import load_splits


def test_even_wordings_balances_training_wordings_only():
    plain, even = (load_splits(DataOptions(name="sample", even_wordings=flag)) for flag in (False, True))
    assert (even.valid, even.test) == (plain.valid, plain.test)
    before, after = ([row for passage in item.train for row in passage.references] for item in (plain, even))
    assert before != after
    assert [row.type for row in after] == [row.type for row in before]
    for question_type in {row.type for row in before}:
        counts = Counter(row.text for row in after if row.type == question_type)
        assert counts.keys() == {row.text for row in before if row.type == question_type}
        assert max(counts.values()) - min(counts.values()) <= 1
