from qgkit.api.conformance import MetricConformance, ModelConformance, TaggerConformance


class TestModel(ModelConformance):
    name = "example"


class TestTagger(TaggerConformance):
    name = "example"
    example = "We keep logs for 30 days."


class TestMetric(MetricConformance):
    name = "example"
