"""Requests to an OpenAI-compatible server: several at once, retried, and to its address alone."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx2
import tenacity
from anyio.from_thread import start_blocking_portal
from huggingface_hub import AsyncInferenceClient, InferenceTimeoutError

from modeling_reg.core.errors import InputError
from modeling_reg.speakers.options import SERVER_KEY, ServerOptions

RETRIES, FIRST_WAIT, LONGEST_WAIT = 4, 1, 60  # the waits are seconds, and double
_PASSING = (408, 409, 429, 500, 502, 503, 504)


class Answer(NamedTuple):
    text: str
    is_whole: bool


class _Client(AsyncInferenceClient):
    """The Hub's own connections would follow a redirect, hand a plain request to the proxy that
    the environment names, and refuse a local server under HF_HUB_OFFLINE.
    """

    connections: httpx2.AsyncClient

    async def _get_async_client(self) -> httpx2.AsyncClient:
        return self.connections


class Server:
    def __init__(self, options: ServerOptions, model: str) -> None:
        self.options, self.model, self.url = options, model, str(options.server)
        self._key, self._has_answered = os.environ.get(SERVER_KEY, "").strip(), False
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{SERVER_KEY} holds characters that no key has. Set it again.")

    def ask(self, requests: Sequence[dict[str, Any]]) -> list[Answer]:
        """Each has the arguments of `chat_completion`."""
        with start_blocking_portal() as portal:  # since a notebook's own loop is running
            return portal.call(self._ask_all, requests)

    async def _ask_all(self, requests: Sequence[dict[str, Any]]) -> list[Answer]:
        # Given no key, the client would send the user's token for the Hub.
        client = _Client(
            base_url=self.url, api_key=self._key or "none", timeout=self.options.timeout
        )
        client.connections = httpx2.AsyncClient(
            trust_env=self.url.startswith("https"), event_hooks={"response": [_check_status]}
        )
        places = asyncio.Semaphore(self.options.requests)
        try:
            async with client.connections, asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._ask(client, places, r)) for r in requests]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _ask(
        self, client: _Client, places: asyncio.Semaphore, request: dict[str, Any]
    ) -> Answer:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(self._may_pass),
            stop=tenacity.stop_after_attempt(1 + RETRIES),
            wait=_wait,
            reraise=True,
        )
        try:
            async with places:
                output: Any = await retrying(client.chat_completion, model=self.model, **request)
            choice = output.choices[0]
            text = self._without_key((choice.message.content or "").strip())
        except (InferenceTimeoutError, httpx2.HTTPError) as error:
            raise InputError(self._refusal(error)) from None
        except (ValueError, TypeError, LookupError, AttributeError):
            raise InputError(
                f"{self.url} does not answer as an OpenAI-compatible server does. Check the "
                "address, which mostly ends in /v1."
            ) from None
        self._has_answered = True
        return Answer(text, choice.finish_reason != "length")

    def _may_pass(self, error: BaseException) -> bool:
        if isinstance(error, httpx2.HTTPStatusError):
            return error.response.status_code in _PASSING
        is_lost = isinstance(error, httpx2.TransportError) and self._has_answered
        return is_lost or isinstance(error, InferenceTimeoutError)

    def _refusal(self, error: Exception) -> str:
        again = " The same command then continues." * self._has_answered
        if isinstance(error, InferenceTimeoutError):
            return (
                f"{self.url} gave no answer in {self.options.timeout:g} seconds, {1 + RETRIES} "
                f"times. Raise --server-timeout, or lower --server-requests.{again}"
            )
        if not isinstance(error, httpx2.HTTPStatusError):
            cause = self._without_key(str(error) or type(error).__name__)
            return f"{self.url} cannot be reached ({cause}). Check that the server runs.{again}"
        response, status = error.response, error.response.status_code
        if response.is_redirect:
            return (
                f"{self.url} redirects to another address, and photographs go only to one that you "
                "give. Give the server's own as --server."
            )
        remedy = "Check --model, and that it takes as many pictures as --prompt shows."
        if status in (401, 403):
            remedy = f"Put its key in the environment variable {SERVER_KEY}."
        elif status in _PASSING:
            remedy = "See the server's log, or lower --server-requests."
        reason = " ".join(self._without_key(response.text).split())
        return f"{self.url} answers {status}: {reason:.300}\n{remedy}{again}"

    def _without_key(self, text: str) -> str:
        """Servers repeat a wrong one."""
        return text.replace(self._key, "[key]") if len(self._key) > 7 else text


async def _check_status(response: httpx2.Response) -> None:
    """Before the client does, which passes a redirect and expects the Hub's form of an error."""
    await response.aread()
    response.raise_for_status()


def _wait(state: Any) -> float:
    headers = getattr(getattr(state.outcome.exception(), "response", None), "headers", {})
    asked = int(text) if (text := headers.get("Retry-After", "")).isdecimal() else 0
    return min(max(asked, tenacity.wait_exponential(FIRST_WAIT)(state)), LONGEST_WAIT)
