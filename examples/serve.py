"""A language model behind OpenAI's chat interface. Requests that overlap share each step.

pip install "tenfold[export]" flask
python examples/serve.py HuggingFaceTB/SmolLM2-135M-Instruct --precision int4
openai.OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="none")
"""

import argparse
import json
import queue
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

import tenfold

SETTINGS = "temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty"
LIMITS = "max_completion_tokens", "max_tokens"
KNOWN = {*SETTINGS, *LIMITS, "model", "messages", "stream", "user"}
AT_ONCE = 8

Pieces = queue.SimpleQueue[str | Exception | None]


class Scheduler(threading.Thread):
    """Advances all the texts under way by a token at a time. A new one joins at the next step."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.waiting = queue.SimpleQueue[tuple[tenfold.Generation, Pieces]]()

    def run(self) -> None:
        running: dict[tenfold.Generation, Pieces] = {}
        while True:
            while not running or (len(running) < AT_ONCE and not self.waiting.empty()):
                running.update([self.waiting.get()])
            try:
                pieces = tenfold.step_many(running)
            except Exception as error:
                pieces = [error] * len(running)
            for (text, out), piece in zip(list(running.items()), pieces, strict=True):
                out.put(piece)
                if text.reason or isinstance(piece, Exception):
                    running.pop(text).put(None)

    def pieces(self, text: tenfold.Generation) -> Iterator[str]:
        self.waiting.put((text, out := Pieces()))
        try:
            for piece in iter(out.get, None):
                if isinstance(piece, Exception):
                    raise piece
                yield piece
        finally:
            text.close()  # The client may have gone.


def application(decoder: tenfold.Decoder, name: str) -> Flask:
    app, scheduler = Flask(__name__), Scheduler()
    # Without the first, any web page could reach this server through a name of its own.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**24)
    scheduler.start()

    @app.get("/v1/models")
    def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model"}]}

    @app.post("/v1/chat/completions")
    def complete() -> Response | dict[str, Any]:
        if not isinstance(body := request.get_json(), dict):
            abort(400, "the body must be an object")
        body = {key: value for key, value in body.items() if value is not None}
        if unknown := body.keys() - KNOWN - {"n" if body.get("n") == 1 else ""}:
            abort(400, f"this server does not take {', '.join(sorted(unknown))}")
        limit = next((body[key] for key in LIMITS if key in body), 2**31)
        settings = {"temperature": 1} | {key: body[key] for key in SETTINGS if key in body}
        text = decoder.fork().generate(body.get("messages"), limit, **settings)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}

        def reply(kind: str, is_last: bool, **choice: object) -> dict[str, Any]:
            reason = "stop" if text.reason in ("end", "stop") else "length"
            choice |= {"index": 0, "finish_reason": reason if is_last else None}
            return head | {"object": kind, "choices": [choice]}

        def events() -> Iterator[str]:
            for piece in filter(None, scheduler.pieces(text)):
                delta = {"role": "assistant", "content": piece}
                yield json.dumps(reply("chat.completion.chunk", False, delta=delta))
            yield from [json.dumps(reply("chat.completion.chunk", True, delta={})), "[DONE]"]

        if body.get("stream"):
            return Response(
                (f"data: {each}\n\n" for each in events()), mimetype="text/event-stream"
            )
        message = {"role": "assistant", "content": "".join(scheduler.pieces(text))}
        usage = {"prompt_tokens": text.prompt_tokens, "completion_tokens": len(text.tokens)}
        usage["total_tokens"] = sum(usage.values())
        return reply("chat.completion", True, message=message) | {"usage": usage}

    @app.errorhandler(tenfold.Error)
    def refuse(error: tenfold.Error) -> tuple[dict[str, Any], int]:
        return {"error": {"message": error.message}}, 400

    @app.errorhandler(HTTPException)
    def fail(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": {"message": error.description}}, error.code or 500

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--precision", default="model")
    parser.add_argument("--target", default="native")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    first = tenfold.Decoder(args.model, precision=args.precision, target=args.target)
    tenfold.feed_many([first.fork(), first.fork()], [[0], [0]])  # This compiles the shared step.
    application(first, args.model).run("127.0.0.1", args.port, debug=False, load_dotenv=False)
