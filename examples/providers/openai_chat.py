"""OpenAI's Chat Completions. With --stream, the model's text is shown while it arrives."""

from command_line import read_options
from openai import OpenAI
from shop import QUESTION, app

from executor import Accumulator, run_loop

options = read_options(__doc__)
client = OpenAI()


def call_model(messages):
    response = client.chat.completions.create(
        model=options.model, messages=messages, tools=app.definitions("chat"), stream=options.stream
    )
    if not options.stream:
        return response
    accumulator = Accumulator()
    for chunk in response:
        print(accumulator.add(chunk), end="", flush=True)
    return accumulator


messages = [{"role": "user", "content": QUESTION}]
result = run_loop(app, call_model, messages, request_id=options.request_id, principal="support-bot")
print("" if options.stream else result.text)
