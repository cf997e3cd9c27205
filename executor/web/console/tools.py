"""The tools, and the workers that are alive to run them."""

from fastapi import Response

from executor.ledger.access import workers
from executor.web.console.visits import Visit


def page(visit: Visit) -> Response:
    tools = sorted(visit.app.listings(principal=visit.scope.get("principal")), key=lambda tool: tool.name)
    live = [worker for worker in workers.known(visit.app.engine.database.run) if worker.live]
    served = {tool["name"] for worker in live for tool in worker.tools if tool["queue"] in worker.queues}
    snapshot = visit.app.engine.policy_cache.refresh()
    paused = {tool.name for tool in tools if snapshot.pause_of(tool.name, tool.effect)}
    return visit.page("tools", tools=tools, workers=live, served=served, paused=paused)
