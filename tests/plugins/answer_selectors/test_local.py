import logging

import pytest

from qgkit.api.answer_selector_conformance import AnswerSelectorConformance
from qgkit.api.answer_selectors import AnswerCandidate, AnswerQuery
from qgkit.registry import create_plugin
from qgkit_plugins.answer_selectors.cascade import RERANKING_STAGES, AnswerJudge

pytestmark = pytest.mark.hub

QUERY = AnswerQuery("How long do you keep server logs?", "team")
CANDIDATES = [AnswerCandidate("Our office is in Leeds."), AnswerCandidate("We keep server logs for 30 days.")]


class TestLocalSelectorConformance(AnswerSelectorConformance):
    name = "local"
    options = frozendict(size="medium")


def replace_stage_model(monkeypatch, stage_name, checkpoint):
    stage = RERANKING_STAGES[stage_name]
    monkeypatch.setitem(RERANKING_STAGES, stage_name, stage._replace(model=type(stage.model)(checkpoint)))


def test_unavailable_model_falls_back_to_previous_size(monkeypatch, tmp_path, caplog):
    replace_stage_model(monkeypatch, "medium", str(tmp_path / "missing"))
    monkeypatch.setattr(logging.getLogger("qgkit"), "propagate", True)
    actual, expected = (
        create_plugin("answer_selector", "local", {"size": size}) for size in ("large", "small")
    )
    assert actual.select_answers([QUERY], CANDIDATES) == expected.select_answers([QUERY], CANDIDATES)
    assert actual.get_threshold(QUERY) == expected.get_threshold(QUERY)
    assert "Using size=small" in caplog.text


def test_judge_runs_only_for_team_questions(monkeypatch):
    replace_stage_model(monkeypatch, "large", "google/flan-t5-small")
    judge = RERANKING_STAGES["large"].model
    selector = create_plugin("answer_selector", "local", {"size": "large"})
    selector.select_answers([QUERY._replace(kind="standard"), QUERY._replace(kind="other")], CANDIDATES)
    assert isinstance(judge, AnswerJudge) and not judge.output_cache
    assert next(iter(selector.select_answers([QUERY], CANDIDATES)[0])) == 1
    irrelevant, relevant = judge.score_texts(QUERY.question, [candidate.text for candidate in CANDIDATES])
    assert relevant > irrelevant
