"""`demo`: tell the demo's scenes as they happen."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from executor.calls import Status
from executor.cli import options, signals, terminal, views
from executor.cli.terminal import Styled

if TYPE_CHECKING:
    from executor.demo.story import Scene


def demo(
    keep: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep the demo's ledger in this new folder, to explore it.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show it working, on a ledger of its own. Needs no API key."""
    signals.interrupt_on_signal()
    from executor.demo import stage, story

    if not as_json:
        terminal.say(Styled("A support bot refunds orders. Nothing may make it pay twice.", "bold"))
        terminal.say("Starting a throwaway PostgreSQL, two workers and a stand-in payment service.")
        terminal.say("The model's part is scripted; the rest is real. Your own settings are not used.")
    scenes = []
    with stage.set_up(keep) as ready:
        for scene in story.Story(ready).scenes():
            scenes.append(scene)
            if not as_json:
                _tell(len(scenes), scene)
        received = ready.payments.received()
    if as_json:
        terminal.print_json({"scenes": [scene.to_dict() for scene in scenes], "refunds_received": received})
        return
    terminal.say()
    terminal.say(Styled(f"The payment service received {received} refunds, one for each order that was due.", "bold"))
    terminal.say("Next: `executor init` writes a starter application of your own.")
    if keep:
        settings = f"EXECUTOR_DATABASE_URL=embedded EXECUTOR_DATA_DIR={shlex.quote(str(keep))}"
        terminal.say(f"To look at this ledger: {settings} executor calls list")


def _tell(number: int, scene: "Scene") -> None:
    terminal.say()
    terminal.say(Styled(f"{number}. {scene.title}", "bold"))
    spoken = [
        _line(who, [views.status(word) if isinstance(word, Status) else word for word in words])
        for who, *words in scene.lines
    ]
    terminal.table(["", ""], spoken, headed=False)
    if scene.trail:
        terminal.say()
        views.show_trail(scene.trail)
        terminal.say()
    terminal.table(["", ""], [_line("checked", Styled(scene.checked, "green"))], headed=False)


def _line(who: str, words: object) -> list[object]:
    return [Styled(f"   {who:<8}", "dim"), words]
