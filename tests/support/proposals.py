"""Short names for whole responses in the two formats that most tests use."""

from functools import partial

from executor.testing import propose

chat = partial(propose, format="chat")
responses = partial(propose, format="responses")
