"""What Prometheus scrapes from a server or a worker: the process's own counters, and the ledger's gauges."""

from collections.abc import Iterator, Mapping

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from executor.calls import DEFAULT_QUEUE
from executor.client import Client
from executor.errors import ExecutorError
from executor.ledger.access import pauses, workers
from executor.ledger.reporting import gauges

_UP = "executor_ledger_up", "Whether this process could read the ledger's gauges."


def registry(app: Client) -> CollectorRegistry:
    both = CollectorRegistry()
    both.register(REGISTRY)
    both.register(_Ledger(app))
    return both


class _Ledger(Collector):
    """Read on each scrape. Queues are named by tools' authors, so no label takes a value from a model."""

    def __init__(self, app: Client) -> None:
        self._app = app

    def collect(self) -> Iterator[Metric]:
        run = self._app.engine.database.run
        try:
            due, unsettled, known = gauges.due_by_queue(run), gauges.unsettled_by_status(run), workers.known(run)
            near, paused = gauges.near_expiry(run, self._app.settings.start_within_seconds), pauses.in_force(run)
        except ExecutorError:  # the process's own counters matter most just then
            yield GaugeMetricFamily(*_UP, value=0)
            return
        served = [queue for worker in known if worker.live for queue in worker.queues]
        queues = {queue: due.get(queue, gauges.NONE) for queue in sorted({DEFAULT_QUEUE, *due, *near, *served})}
        yield GaugeMetricFamily(*_UP, value=1)
        yield _gauge("queue_depth", "Calls that are due to start.", "queue", {q: b.calls for q, b in queues.items()})
        yield _gauge(
            "queue_age_seconds", "How long the first has been due.", "queue", {q: b.age for q, b in queues.items()}
        )
        yield _gauge("workers", "Live workers.", "queue", {queue: served.count(queue) for queue in queues})
        yield _gauge(
            "open_calls", "Calls that run or wait for a person.", "status", {s: b.calls for s, b in unsettled.items()}
        )
        yield _gauge(
            "open_age_seconds", "How long the oldest has done so.", "status", {s: b.age for s, b in unsettled.items()}
        )
        yield _gauge(
            "calls_near_expiry", "Calls past half of their time to start.", "queue", {q: near.get(q, 0) for q in queues}
        )
        stalled = sum(bool(worker.live and worker.trouble) for worker in known)
        holds = sum(pause.after_loss for pause in paused)
        yield GaugeMetricFamily("executor_stalled_workers", "Live workers that make no progress.", value=stalled)
        yield GaugeMetricFamily("executor_side_effects_held", "1 while they are, after a loss of commits.", value=holds)
        yield GaugeMetricFamily("executor_pauses", "Pauses in force, other than the hold.", value=len(paused) - holds)


def _gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"executor_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
