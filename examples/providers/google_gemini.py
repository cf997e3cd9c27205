"""Google's Gemini API."""

from command_line import read_options
from google import genai
from shop import QUESTION, app

from executor import run_loop

options = read_options(__doc__)
client = genai.Client()


def call_model(contents):
    generate = client.models.generate_content_stream if options.stream else client.models.generate_content
    return generate(model=options.model, contents=contents, config={"tools": app.definitions("gemini")})


contents = [{"role": "user", "parts": [{"text": QUESTION}]}]
print(run_loop(app, call_model, contents, request_id=options.request_id, principal="support-bot").text)
