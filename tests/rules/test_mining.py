import json
import random
import re
from itertools import combinations

import pytest

from qgkit.data.datasets import SAMPLE
from qgkit.data.reading import read_passages
from qgkit.errors import QgkitError
from qgkit.registry import create_plugin
from qgkit.rules import mining
from qgkit.rules.mining import MiningOptions, mine_rules
from qgkit.rules.ruleset import RuleSet

TAGGER = create_plugin("tagger", "privacy")
WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf"]


def mine_with_defaults(questions_by_passage, **options):
    defaults = {
        "support": 0.05,
        "confidence": 0.3,
        "lift": 1,
        "stop_words": (),
        "max_items": 400,
        "max_size": 3,
    }
    limits = {"rewards": 5, "associations": 5, "weight": 0.2}
    return mine_rules(questions_by_passage, TAGGER, MiningOptions(**defaults | limits | options))


def parse_rewards(text):
    """Return each reward in `text` as {item: coefficient}."""
    bodies = re.findall(r"^reward .*\n(.*)", text, re.MULTILINE)
    terms = (re.findall(r'([\d.]+) \* question has "(.*?)"', body) for body in bodies)
    return [{word: float(coefficient) for coefficient, word in pairs} for pairs in terms]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("reward_count", [3, 1000])
def test_item_sets_equal_enumeration(seed, reward_count):
    generator = random.Random(seed)
    baskets = [set(generator.sample(WORDS, generator.randint(1, 6))) for _ in range(40)]

    def count_baskets(words):
        return sum(basket.issuperset(words) for basket in baskets)

    expected = [
        {word: round(count_baskets(words) / count_baskets(set(words) - {word}), 2) for word in words}
        for size in (2, 3)
        for words in combinations(WORDS, size)
        if count_baskets(words) >= 6
        and any(count_baskets(words) / count_baskets(set(words) - {word}) >= 0.6 for word in words)
    ]
    passages = {f"{number} {' '.join(sorted(basket))}": [] for number, basket in enumerate(baskets)}
    actual = parse_rewards(mine_with_defaults(passages, support=0.15, confidence=0.6, rewards=reward_count))
    coverage = [count_baskets(words) * len(words) for words in actual]
    assert (
        coverage
        == sorted((count_baskets(words) * len(words) for words in expected), reverse=True)[:reward_count]
    )
    assert all(
        words == pytest.approx(expected[[*map(set, expected)].index(set(words))], abs=0.011)
        for words in actual
    )


def test_reported_confidence_matches_checker(cli):
    text = cli("rules", "mine", SAMPLE).stdout
    rules = RuleSet.parse(text, TAGGER)
    rows = [(p.text, reference.text) for p in read_passages(SAMPLE) for reference in p.references]
    verdicts = [rules.check(question, passage) for passage, question in rows]
    reported = re.findall(r"Support ([\d.]+)%, confidence ([\d.]+)%.*\nrule (\w+)", text)
    assert len(reported) == 10
    for support, confidence, name in reported:
        violation_rate = 100 * sum(not verdict[name] for verdict in verdicts) / len(rows)
        assert violation_rate == pytest.approx(float(support) * (100 / float(confidence) - 1), abs=0.15)
    assert 'passage has "cookies" -> question has "cookies"' in text


def test_mine_rules_includes_entities_and_excludes_stop_words():
    passages = {f"The Third-Party gets the logs {number}": [] for number in range(9)}
    assert parse_rewards(mine_with_defaults(passages, stop_words=["THE", "gets"])) == [
        {"third party": 1, "logs": 1}
    ]


def test_mined_rules_parse_for_non_latin_scripts_and_small_weights():
    passages = {f'Café "данные" खाता \\ {number}': ["Données?", "数?"] for number in range(9)}
    text = mine_with_defaults(passages, weight=1e-7)
    assert parse_rewards(text)[0].keys() == {"café", "данные", "खाता"}
    verdicts = RuleSet.parse(text, TAGGER).check("Des données?", "Un café")
    assert [verdicts[name] for name in sorted(verdicts) if name.startswith("asks")] == [True, False]


def test_mine_rules_samples_rows_above_max_rows(monkeypatch):
    monkeypatch.setattr(mining, "MAX_ROWS", 20)
    text = mine_with_defaults({f"alpha bravo {number}": ["Charlie?"] for number in range(100)})
    assert "from 20 passages and 20 questions" in text
    assert parse_rewards(text) == [{"alpha": 1, "bravo": 1}]


def test_mine_rules_raises_above_max_candidates():
    text = " ".join(map("".join, combinations("abcdefghijklmnopqrs", 2)))
    with pytest.raises(QgkitError, match=r"sets of 3 items. Raise --support"):
        mine_with_defaults({f"{text} {number}": [] for number in range(4)}, max_size=8)


@pytest.mark.parametrize("passages", [["alpha bravo"], ["1", "2"], ["alpha", "bravo"]])
def test_mine_rules_raises_without_frequent_item_sets(passages):
    with pytest.raises(QgkitError, match="Lower --support"):
        mine_with_defaults({passage: ["?"] for passage in passages})


def test_mine_command_applies_stop_word_and_column_options(cli, tmp_path):
    (tmp_path / "data.json").write_text(json.dumps([{"body": f"the alpha bravo echo {n}"} for n in range(9)]))
    (tmp_path / "stop.txt").write_text("\ufeffAlpha,\r\n", encoding="utf-8")
    options = ["--passage-column", "body", "--stop-words", tmp_path / "stop.txt", "--stop-word", "echo"]
    assert parse_rewards(cli("rules", "mine", tmp_path / "data.json", *options).stdout) == [
        {"bravo": 1, "the": 1}
    ]
    assert cli("rules", "mine", SAMPLE, "--weight", "nan").exit_code == 2


def test_mine_command_uses_every_repeated_option(cli, tmp_path):
    rows = [{"a": f"alpha bravo echo golf {n}", "b": f"delta kilo {n}", "q": "x", "r": "y"} for n in range(9)]
    (tmp_path / "data.json").write_text(json.dumps(rows))
    options = ["--passage-column", "a", "--passage-column", "b"]
    options += ["--question-column", "q", "--question-column", "r"]
    for word in ("echo", "golf"):
        (tmp_path / word).write_text(word)
        options += ["--stop-words", tmp_path / word]
    output = cli("rules", "mine", tmp_path / "data.json", *options).stdout
    assert "from 18 passages and 36 questions" in output
    assert parse_rewards(output) == [{"alpha": 1, "bravo": 1}, {"delta": 1, "kilo": 1}]
