"""Reading, editing and questioning the policy table from Python."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from executor.calls import JsonObject
from executor.engine.process.engine import Engine
from executor.engine.requests import read_context, read_name
from executor.errors import NotFound
from executor.ledger.access import rules as table
from executor.policy import Explanation, Facts, Rule, file
from executor.twins import twin


class PolicyTable:
    """Each change is all or nothing, is audited under `actor`, and holds in every process from its commit."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine

    def rules(self) -> list[Rule]:
        return list(self._engine().policy_cache.refresh().policy.rules)

    def add(self, *, principal: str, tool: str, decision: str, actor: str = "application", **more: Any) -> Rule:
        """Add a rule unless an equal one is in force. `more` is `when`, `limit`, `per`, `sum`, `by`, `over`, `note`."""
        rule = Rule.from_fields({"principal": principal, "tool": tool, "decision": decision, **more})
        added, _ = self._edit(lambda in_force: ([] if rule in in_force else [rule], []), actor)
        return next(stored for stored in added or self.rules() if stored == rule)

    def remove(self, rule_id: int, *, actor: str = "application") -> Rule:
        _, removed = self._edit(lambda in_force: ([], [rule for rule in in_force if rule.id == rule_id]), actor)
        if not removed:
            raise NotFound(f"No rule in force has the ID {rule_id}. `executor policy list` shows them.")
        return removed[0]

    def replace(self, wanted: Iterable[Rule], *, actor: str = "application") -> tuple[list[Rule], list[Rule]]:
        """Make these the whole policy. Returns the rules that were added and those that were removed."""
        wanted = list(wanted)
        return self._edit(lambda in_force: file.diff(in_force, wanted), actor)

    def describe(self, rule_id: int) -> str | None:
        """A rule as one line, even after its removal."""
        return table.summary(self._engine().database.run, rule_id)

    def explain(
        self,
        *,
        principal: str,
        tool: str,
        arguments: JsonObject | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Explanation:
        """Say which rule would decide a call, and why. Given arguments are validated first if the tool is ours."""
        engine = self._engine()
        ours = engine.catalog.tools.get(tool)
        values = ours.validate(arguments).values if ours and arguments is not None else arguments or {}
        facts = Facts(principal, tenant, tool, values, read_context(context, engine.limits))
        return engine.policy_cache.refresh().policy.explain(facts)

    arules = twin(rules)
    aadd = twin(add)
    aremove = twin(remove)
    areplace = twin(replace)
    adescribe = twin(describe)
    aexplain = twin(explain)

    def _edit(self, plan: table.Edit, actor: str) -> tuple[list[Rule], list[Rule]]:
        engine = self._engine()
        changed = table.edit(engine.database, plan, read_name("actor", actor, engine.limits.id_length))
        engine.policy_cache.refresh()
        return changed
