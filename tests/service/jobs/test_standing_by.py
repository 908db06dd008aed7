"""The process that waits for studies."""

from small_grids import shipped
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.runner import Runner
from voltfold.service.jobs.store import JobStore
from voltfold.service.stores import Stores
from voltfold.service.studies import warm_up


def test_it_says_when_it_is_ready_and_then_takes_one_study_after_another(data_dir):
    runner = Runner(jobs := JobStore(data_dir), "cpu")
    request = {"kind": "study", "model": "ieee14-droop", "t_end_s": 0.2}
    runner.stand_by()
    try:
        process = runner._idle
        assert not process.is_done(0)
        runner.wait_for_stand_by()
        assert process.is_done(0)
        for name in "ab":
            runner.run(jobs.create(Job(id=name, request=request, uses=(), created=now())).id)
            assert (jobs.record(name).status, runner._idle) == ("succeeded", process)
    finally:
        runner.stopping.set()
        runner.close()


def test_it_loads_each_new_production_model_once(data_dir, monkeypatch):
    stores, studied, make = Stores.at(data_dir), [], warm_up.shard_content
    monkeypatch.setattr(warm_up, "SHIPPED", stores.models.resolve("ieee14"))
    monkeypatch.setattr(
        warm_up, "shard_content", lambda study, k: make(study, k) and studied.append(study.version)
    )
    warming = warm_up.WarmUp(stores)
    assert [warming.another_model(), warming.another_model()] == [True, False]
    card = stores.models.card(stores.models.resolve("ieee14-droop"))
    version = stores.models.add("mine", shipped("ieee14-droop"), card)
    assert not warming.another_model()
    stores.models.set_alias("production", version)
    assert [warming.another_model(), warming.another_model()] == [True, False]
    assert studied == ["ieee14@1", "mine@1"]
