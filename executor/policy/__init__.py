"""Who may call what: rules, their conditions and budgets, and the decision that they add up to."""

from executor.policy.budget import Budget
from executor.policy.decide import Explanation, Policy, Verdict
from executor.policy.facts import Facts
from executor.policy.rule import Rule

__all__ = ["Budget", "Explanation", "Facts", "Policy", "Rule", "Verdict"]
