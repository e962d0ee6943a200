from dataclasses import replace

from streams.models.files import read_model
from streams.ops.monitor.versions import Versions
from streams.settings import Settings
from tests.support.paths import FIXTURES

MODEL = read_model(FIXTURES / "model-v1.json")


def listed(versions):
    return [each.version for each in versions.recent]


def test_a_model_that_workers_refuse_is_skipped(model_file):
    versions = Versions(Settings(requests=True))
    assert versions.take(replace(MODEL, version=1).dumps())
    assert versions.take(replace(read_model(model_file(requests=False)), version=2).dumps())
    assert not versions.take(replace(MODEL, version=3).dumps()[:-50])
    assert listed(versions) == [1]
    assert versions.summary.responses == MODEL.estimator.emission["response"].tolist()
    versions.take(replace(MODEL, version=4).dumps())
    assert listed(versions) == [1, 4]


def test_a_monitor_without_the_deployments_settings_still_lists_its_models():
    versions = Versions(Settings(requests=False))
    for version in (1, 2):
        versions.take(replace(MODEL, version=version).dumps())
    assert listed(versions) == [1, 2]
