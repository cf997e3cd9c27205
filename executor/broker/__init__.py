"""The Celery layer. The ledger is the truth; a message of ours only says where to look.

Importing this package imports neither Celery nor any broker's client.
"""

from executor.broker.address import REJECTED_QUEUE, broker_kind
from executor.broker.consumer import Consumer
from executor.broker.publisher import Publisher
from executor.calls import DEFAULT_QUEUE

__all__ = ["DEFAULT_QUEUE", "REJECTED_QUEUE", "Consumer", "Publisher", "broker_kind"]
