"""Running an assessment's units on Ray. One actor beside the driver keeps the journal and caps."""

import math
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from redgauge.assess.plan import Plan
from redgauge.assess.recipe import AssessmentRecipe, Ray
from redgauge.assess.worker import Unit, Worker
from redgauge.errors import InputError, RedgaugeError, Stopped
from redgauge.journal import open_journal
from redgauge.models import Caps, ModelSpec, Runtime, Spending
from redgauge.models.runtime import Keys
from redgauge.records import Attempt

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise InputError("ray is set but Ray is not installed; install the extra [ray]") from None


class _Ledger:
    def __init__(self, path: Path, caps: Caps) -> None:
        self._stack = ExitStack()
        self._parts = {
            "journal": self._stack.enter_context(open_journal(path)),
            "spending": Spending(caps),
        }

    def call(self, part: str, method: str, *arguments: Any) -> Any:
        return getattr(self._parts[part], method)(*arguments)

    def usage(self) -> Any:
        return self._parts["spending"].usage  # type: ignore[attr-defined]

    def close(self) -> None:
        self._stack.close()


class _RemoteJournal:
    def __init__(self, ledger: Any) -> None:
        self._ledger = ledger

    def get(self, key: str) -> Any | None:
        return _result(self._ledger.call.remote("journal", "get", key))

    def put(self, key: str, value: Any) -> None:
        _result(self._ledger.call.remote("journal", "put", key, value))


class _RemoteSpending(Spending):
    def __init__(self, ledger: Any, caps: Caps) -> None:
        super().__init__(caps)
        self._ledger = ledger

    def reserve(self, *arguments: Any) -> None:
        _result(self._ledger.call.remote("spending", "reserve", *arguments))

    def settle(self, spec: ModelSpec, reserved: tuple[int, int], used: tuple[int, int]) -> None:
        _result(self._ledger.call.remote("spending", "settle", spec, reserved, used))

    def fail(self, *arguments: Any) -> None:
        _result(self._ledger.call.remote("spending", "fail", *arguments))


class AssessmentWorker:
    """If it dies, Ray starts another and reruns its unit, whose finished calls are journalled."""

    def __init__(self, recipe: AssessmentRecipe, ledger: Any, folder: Path, keys: Keys) -> None:
        with suppress(OSError):
            os.chdir(folder)  # the recipe's relative paths start there
        self._recipe = recipe
        self._runtime = Runtime(_RemoteJournal(ledger), _RemoteSpending(ledger, recipe), keys=keys)
        self._worker: Worker | None = None

    def run(self, unit: Unit) -> list[Attempt]:
        self._worker = self._worker or Worker(self._recipe, self._runtime)
        return self._worker.run(unit)


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), RedgaugeError):
            raise cause from None
        if isinstance(error, ray.exceptions.RayActorError):
            raise Stopped(
                "a Ray worker keeps dying; check its memory, then run the same command"
            ) from None
        raise


@contextmanager
def on_cluster(plan: Plan, settings: Ray, journal: Path) -> Iterator[Iterator[list[Attempt]]]:
    """Yield each unit's attempts in order. Meanwhile the plan's runtime shares their ledger."""
    recipe, runtime = plan.deployed, plan.runtime
    with _connected(settings):
        if not settings.autoscaling:
            check_room(settings, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        ledger = ray.remote(num_cpus=0, scheduling_strategy=here)(_Ledger).remote(
            journal.resolve(), recipe
        )
        runtime.journal, runtime.spending = _RemoteJournal(ledger), _RemoteSpending(ledger, recipe)
        actor = ray.remote(
            num_cpus=settings.cpus, num_gpus=settings.gpus, max_restarts=-1, max_task_retries=3
        )(AssessmentWorker)
        workers = [
            actor.remote(recipe, ledger, Path.cwd(), runtime.keys) for _ in range(settings.workers)
        ]
        yield _in_order(workers, plan.units)
        runtime.spending.usage = _result(ledger.usage.remote())
        _result(ledger.close.remote())


def check_room(settings: Ray, nodes: Sequence[Mapping[str, float]]) -> None:
    """Ray would wait for ever for a worker that no node has room for, with that worker's unit."""
    needs = {kind: n for kind, n in (("CPU", settings.cpus), ("GPU", settings.gpus)) if n}
    if not needs:
        return
    # The small addition is for fractions: 0.3 / 0.1 is just under 3.
    room = sum(min(int(node.get(k, 0) / n + 1e-6) for k, n in needs.items()) for node in nodes)
    if room < settings.workers:
        held = " and ".join(f"{sum(node.get(k, 0) for node in nodes):g} {k}s" for k in needs)
        raise InputError(
            f"the Ray cluster's {held} have room for {room} of the {settings.workers} workers; "
            "lower ray.workers, ray.cpus or ray.gpus, or set ray.autoscaling if the cluster grows"
        )


def _in_order(idle: list[Any], units: Sequence[Unit]) -> Iterator[list[Attempt]]:
    waiting = list(enumerate(units))[::-1]
    running: dict[Any, tuple[int, Any]] = {}
    finished: dict[int, list[Attempt]] = {}
    for wanted in range(len(units)):
        while wanted not in finished:
            while idle and waiting and _may_start(waiting[-1][1], units, running):
                (index, unit), worker = waiting.pop(), idle.pop()
                running[worker.run.remote(unit)] = index, worker
            (done,), _ = ray.wait(list(running))
            index, worker = running.pop(done)
            finished[index] = _result(done)
            idle.append(worker)
        yield finished.pop(wanted)


def _may_start(unit: Unit, units: Sequence[Unit], running: dict[Any, tuple[int, Any]]) -> bool:
    """A transfer waits for the search that it reads from the journal."""
    search = replace(unit, receiver=unit.target)
    return all(units[index] != search for index, _ in running.values())


@contextmanager
def _connected(settings: Ray) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            if settings.address:
                ray.init(address=settings.address, logging_level="error")
            else:
                _start_here(settings, Path(folder))
        except (ConnectionError, ValueError) as error:
            raise InputError(f"cannot reach a Ray cluster: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()


def _start_here(settings: Ray, stand_in_home: Path) -> None:
    """A head node probes the cloud providers' metadata addresses, even with usage statistics off,
    unless its home folder describes the cluster. So it gets a home folder that does."""
    (stand_in_home / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    # Without a token in the environment, Ray would save one in the temporary home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.update(HOME=str(stand_in_home), RAY_USAGE_STATS_ENABLED="0")
    try:
        ray.init(
            address="local",
            num_cpus=math.ceil(settings.workers * settings.cpus),
            include_dashboard=False,
            logging_level="error",
            runtime_env={"env_vars": {"HOME": home}},
        )
    finally:
        os.environ["HOME"] = home
