"""Start on the Responses API, and move to Chat Completions in mid-conversation if that route fails."""

from command_line import read_options
from openai import APIConnectionError, InternalServerError, OpenAI
from shop import QUESTION, app

from executor import convert, run_loop

options = read_options(__doc__)
client = OpenAI(max_retries=0)
tools = app.definitions("responses")
request = {"request_id": options.request_id, "principal": "support-bot"}
so_far = [{"role": "user", "content": QUESTION}]


def over_responses(items):
    so_far[:] = items
    return client.responses.create(model=options.model, input=items, tools=tools, stream=options.stream)


def over_chat(messages):
    chat_tools = convert.definitions(tools, to="chat")
    return client.chat.completions.create(
        model=options.model, messages=messages, tools=chat_tools, stream=options.stream
    )


try:
    result = run_loop(app, over_responses, so_far, **request)
except (APIConnectionError, InternalServerError):
    print("Responses is down; going on over Chat Completions")
    # Chat has no place for reasoning items, and nothing is left out unless it is named.
    result = run_loop(app, over_chat, convert.transcript(so_far, to="chat", drop=["reasoning"]), **request)
print(result.text)
