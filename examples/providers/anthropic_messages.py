"""Anthropic's Messages API, with its async client."""

import asyncio

from anthropic import AsyncAnthropic
from command_line import read_options
from shop import QUESTION, app

from executor import arun_loop

options = read_options(__doc__)


async def main():
    async with AsyncAnthropic() as client:

        async def call_model(messages):
            tools = await app.adefinitions("anthropic")
            return await client.messages.create(
                model=options.model, max_tokens=2048, messages=messages, tools=tools, stream=options.stream
            )

        messages = [{"role": "user", "content": QUESTION}]
        result = await arun_loop(app, call_model, messages, request_id=options.request_id, principal="support-bot")
    print(result.text)


asyncio.run(main())
