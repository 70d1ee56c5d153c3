"""A model that does what the test says, behind the streaming APIs of four vendors.

It prints its port once it listens. Then for each turn it prints {"tools": [NAME], "result": TEXT}:
what the client offers, and what the last call gave. It reads the next move, which is
{"tool": NAME, "arguments": {}}, or {} to end the conversation.

Usage: model.py messages|responses|chat|gemini PORT
"""

import json
import sys
import threading
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

Json = dict[str, Any]

FAREWELL = "That is all."


@dataclass
class Call:
    id: str
    tool: str
    arguments: Json


class Api(Protocol):
    route: str

    def tools(self, request: Json) -> list[str]:
        """The names of the tools on offer."""

    def results(self, request: Json) -> list[str]:
        """The results of all calls so far, oldest first."""

    def stream(self, call: Call | None) -> str:
        """The events of an answer that makes this call, or that says farewell."""


def plain(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "") for block in content)


def event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def typed_event(kind: str, **fields: object) -> str:
    return f"event: {kind}\n" + event({"type": kind, **fields})


class Messages:
    """Anthropic's API."""

    route = "/messages"

    def tools(self, request: Json) -> list[str]:
        return [tool["name"] for tool in request.get("tools", [])]

    def results(self, request: Json) -> list[str]:
        return [
            plain(block["content"])
            for message in request["messages"]
            if not isinstance(message["content"], str)
            for block in message["content"]
            if block["type"] == "tool_result"
        ]

    def stream(self, call: Call | None) -> str:
        if call:
            opening = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
            content = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
            ending = {"stop_reason": "tool_use"}
        else:
            opening = {"type": "text", "text": ""}
            content = {"type": "text_delta", "text": FAREWELL}
            ending = {"stop_reason": "end_turn"}
        message = {
            "id": f"message_of_{call.id}" if call else "farewell",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": [],
            "usage": {"input_tokens": 10, "output_tokens": 0},
        }
        return (
            typed_event("message_start", message=message)
            + typed_event("content_block_start", index=0, content_block=opening)
            + typed_event("content_block_delta", index=0, delta=content)
            + typed_event("content_block_stop", index=0)
            + typed_event("message_delta", delta=ending, usage={"output_tokens": 10})
            + typed_event("message_stop")
        )


class Responses:
    """OpenAI's newer API. A tool in a namespace is shown to the test as NAMESPACE.TOOL."""

    route = "/responses"

    def tools(self, request: Json) -> list[str]:
        names = []
        for entry in request.get("tools", []):
            if entry["type"] == "function":
                names.append(entry["name"])
            for member in entry.get("tools", []):
                names.append(f"{entry['name']}.{member['name']}")
        return names

    def results(self, request: Json) -> list[str]:
        return [plain(item["output"]) for item in request["input"] if "output" in item]

    def stream(self, call: Call | None) -> str:
        if call:
            namespace, _, name = call.tool.rpartition(".")
            item = {
                "type": "function_call",
                "call_id": call.id,
                "namespace": namespace or None,
                "name": name,
                "arguments": json.dumps(call.arguments),
            }
        else:
            content = [{"type": "output_text", "text": FAREWELL}]
            item = {"type": "message", "role": "assistant", "content": content}
        response = {"id": "scripted"}
        return (
            typed_event("response.created", response=response)
            + typed_event("response.output_item.done", item=item)
            + typed_event("response.completed", response=response)
        )


class Chat:
    """OpenAI's chat completions."""

    route = "/chat/completions"

    def tools(self, request: Json) -> list[str]:
        return [tool["function"]["name"] for tool in request.get("tools", [])]

    def results(self, request: Json) -> list[str]:
        return [plain(it["content"]) for it in request["messages"] if "tool_call_id" in it]

    def stream(self, call: Call | None) -> str:
        if call:
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            calls = [{"index": 0, "id": call.id, "type": "function", "function": function}]
            choice = {"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}
        else:
            choice = {"delta": {"content": FAREWELL}, "finish_reason": "stop"}
        return event({"choices": [{"index": 0, **choice}]}) + "data: [DONE]\n\n"


class Gemini:
    """Google's API."""

    route = ":streamGenerateContent"

    def tools(self, request: Json) -> list[str]:
        return [
            function["name"]
            for group in request.get("tools", [])
            for function in group.get("functionDeclarations", [])
        ]

    def results(self, request: Json) -> list[str]:
        responses = [
            part["functionResponse"]["response"]
            for content in request["contents"]
            for part in content["parts"]
            if "functionResponse" in part
        ]
        return [response.get("output") or response["error"] for response in responses]

    def stream(self, call: Call | None) -> str:
        if call:
            part = {"functionCall": {"id": call.id, "name": call.tool, "args": call.arguments}}
        else:
            part = {"text": FAREWELL}
        content = {"role": "model", "parts": [part]}
        return event({"candidates": [{"content": content, "finishReason": "STOP"}]})


class Conversation:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.lock = threading.Lock()
        self.moves: list[Call | None] = []

    def answer(self, request: Json) -> str:
        tools = self.api.tools(request)
        # Clients also ask for titles and summaries, and offer no tools then.
        if not tools:
            return self.api.stream(None)
        results = self.api.results(request)
        turn = len(results)
        with self.lock:
            # A request that the client repeats gets the same answer again.
            if turn == len(self.moves):
                self.moves.append(ask_test(turn, tools, results[-1] if results else ""))
            return self.api.stream(self.moves[turn])


def ask_test(turn: int, tools: list[str], result: str) -> Call | None:
    print(json.dumps({"tools": tools, "result": result}), flush=True)
    # A test that has failed sends nothing more.
    move = json.loads(sys.stdin.readline() or "{}")
    return Call(f"turn_{turn}", move["tool"], move["arguments"]) if move else None


def serve(conversation: Conversation, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not self.path.partition("?")[0].endswith(conversation.api.route):
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            answer = conversation.answer(json.loads(body)).encode()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Only errors go to the log."""

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


APIS: dict[str, Api] = {
    "messages": Messages(),
    "responses": Responses(),
    "chat": Chat(),
    "gemini": Gemini(),
}

serve(Conversation(APIS[sys.argv[1]]), int(sys.argv[2]))
