"""OpenAI's Responses API, with the loop written out: this is all that `run_loop` has to do for a plain conversation."""

from command_line import read_options
from openai import OpenAI
from shop import QUESTION, app

options = read_options(__doc__)
client = OpenAI()
messages = [{"role": "user", "content": QUESTION}]

for step in range(10):
    response = client.responses.create(
        model=options.model, input=messages, tools=app.definitions("responses"), stream=options.stream
    )
    turn = app.execute(response, request_id=options.request_id, principal="support-bot", turn=step)
    messages += turn.messages
    if not turn.outcomes:
        print(turn.text)
        break
