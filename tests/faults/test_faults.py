from tests.faults.harness import FAULTS, run


def test_every_kind_of_fault_leaves_the_sorted_logs_results(own_broker, tmp_path):
    result = run(own_broker, tmp_path, FAULTS, seed=0)
    assert result["wrong"] == []
    assert result["trajectories"] > 500


def test_the_harness_notices_a_broken_commit_order(broker, tmp_path):
    result = run(broker, tmp_path, ["kill", "kill"], seed=0, module="tests.faults.broken_worker")
    assert any(sentence.startswith("rewards") for sentence in result["wrong"])
