import pytest

lazy from qgkit.experiment import fitting


@pytest.fixture
def fit_calls(monkeypatch):
    """A list with one entry for each call of `fit_model`."""
    calls, fit_model = [], fitting.fit_model
    monkeypatch.setattr(fitting, "fit_model", lambda *arguments: calls.append(1) or fit_model(*arguments))
    return calls
