"""Puts Python functions behind a Counterfoil gateway. Standard library only; Python 3.9 or later.

Copy this file into your project. docs/python.md is its manual.
"""

import asyncio
import contextlib
import contextvars
import functools
import http.client
import inspect
import json
import math
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

__all__ = ["Gateway", "Refused"]

# The gateway's limits, less room for the rest of a call.
_MAX_BYTES = 15 << 20
_MAX_DEPTH = 63
_MAX_INTEGER = 2**53 - 1
# Short, because the program cannot exit while the thread of a cancelled wait is still polling.
_POLL_SECONDS = 2


class Refused(Exception):
    """A call did not run, or its result is withheld. The message is fit to show to the model.

    `decision` is "deny", "ask" (a person has yet to answer `request`) or "withheld" (the function did run).
    """

    def __init__(self, decision, code, reason, rule=None, receipt=None, request=None):
        lead = {
            "deny": "denied",
            "ask": f"waiting for approval of request {request}",
            "withheld": "it ran, and its result is withheld",
        }
        super().__init__(f"{lead[decision]}: {reason}")
        self.decision, self.code, self.reason = decision, code, reason
        self.rule, self.receipt, self.request = rule, receipt, request

    def __reduce__(self):
        # Process pools pickle exceptions, by default from the message alone.
        return type(self), (self.decision, self.code, self.reason, self.rule, self.receipt, self.request)


class Gateway:
    """The gateway named in the file that `counterfoil gateway serve` writes for agents."""

    def __init__(self, agent_file, timeout=60):
        with open(agent_file, encoding="utf-8") as file:
            agent = json.load(file)
        self._url, self._token, self._timeout = urlsplit(agent["url"]), agent["token"], timeout
        if self._url.scheme != "http":
            raise ValueError("a gateway's address for agents starts with http://")
        self._conversation = contextvars.ContextVar("conversation", default=None)

    @contextlib.contextmanager
    def conversation(self, conversation_id):
        """Calls in this block, and in tasks started from it, belong to that conversation."""
        token = self._conversation.set(conversation_id)
        try:
            yield
        finally:
            self._conversation.reset(token)

    def guard(self, function=None, *, name=None, wait=0, raises=Refused):
        """Decorates a plain or async function. A call waits up to `wait` seconds for an approver.

        `raises` is a subclass of Refused, for a framework that tells the model only of its own exceptions.
        The result has `resume(request, wait=...)`, which runs an approved request with its stored arguments.
        """
        if function is None:
            return functools.partial(self.guard, name=name, wait=wait, raises=raises)
        if not callable(function):
            raise TypeError('give a tool\'s name by keyword: @gateway.guard(name="refund")')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator cannot be guarded: it would run after its outcome was reported")
        tool = name or function.__name__
        signature = inspect.signature(function)
        is_async = inspect.iscoroutinefunction(function)

        async def run(judged):
            args, kwargs = _spread(signature, judged)
            result = function(*args, **kwargs)
            result = await result if is_async else result
            if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
                getattr(result, "close", lambda: None)()
                raise TypeError("its work would be done after its outcome was reported; guard the function that does it")
            return result

        async def do(exchange, undo=None):
            try:
                return await _in_thread(exchange, undo) if is_async else exchange()
            except Refused as refusal:
                raise raises(**vars(refusal)) from None

        def attempt(call, seconds):
            steps = self._attempt({"tool": tool, **call}, run, seconds, do)
            return steps if is_async else _finish(steps)

        def plain(*args, **kwargs):
            return attempt(_call_of(signature, args, kwargs), wait)

        async def awaitable(*args, **kwargs):
            return await plain(*args, **kwargs)

        guarded = functools.wraps(function)(awaitable if is_async else plain)
        guarded.resume = lambda request, wait=wait: attempt({"request": request}, wait)
        return guarded

    async def _attempt(self, call, run, wait, do):
        """Both steps, for both kinds of function. `do` performs an exchange, and suspends only for an async one."""
        allowed = await self._authorize(call, wait, do)
        try:
            result = await run(call["args"] if "args" in call else allowed["resumed"]["args"])
        except Exception as error:
            failure, outcome = error, _outcome("error", {"error": _words(str, error)})
        except BaseException:
            await do(lambda: self._cancel(allowed))
            raise
        else:
            failure, outcome = None, _outcome("success", result)
        # Outside the handler, so that a withheld error is not the refusal's __context__.
        await do(lambda: self._report(allowed, outcome))
        if failure is not None:
            raise failure
        return result

    async def _authorize(self, call, wait, do):
        call = {**call, "cwd": os.getcwd()}
        if self._conversation.get() is not None:
            call["conversation"] = self._conversation.get()
        deadline = time.monotonic() + wait
        try:
            return await do(lambda: self._consult(call), undo=self._cancel)
        except Refused as refusal:
            if refusal.decision != "ask":
                raise
            request = refusal.request
            while True:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise
                if await do(lambda: self._is_answered(request, min(left, _POLL_SECONDS))):
                    break
        return await do(lambda: self._consult({**call, "request": request}), undo=self._cancel)

    def _consult(self, call):
        """Returns only an answer that allows the call. It is never repeated: that would be a second call."""
        answer = self._exchange("deny", "/v1/calls", call)
        decision, resumed = answer.get("decision"), answer.get("resumed")
        has_args = "args" in call or isinstance(resumed, dict) and isinstance(resumed.get("args"), dict)
        if decision == "allow" and has_args and _has_text(answer, "receipt", "call"):
            return answer
        if decision == "deny" or decision == "ask" and _has_text(answer, "request"):
            raise _refusal(decision, answer, answer.get("receipt"))
        raise _bad_reply("deny")

    def _is_answered(self, request, seconds):
        path = f"/v1/requests/{quote(request, safe='')}?wait_ms={math.ceil(seconds * 1000)}"
        try:
            return self._exchange("deny", path).get("status") != "pending"
        except Refused:
            # A request outlives a restart of the gateway.
            time.sleep(seconds)
            return False

    def _report(self, allowed, outcome):
        """Returns only if the result may be shown."""
        release = self._exchange("withheld", f"/v1/calls/{quote(allowed['call'], safe='')}/outcome", outcome)
        if not _has_text(release, "receipt"):
            raise _bad_reply("withheld")
        if "withheld" in release:
            raise _refusal("withheld", release["withheld"], release["receipt"])

    def _cancel(self, allowed):
        # A refusal must not take the place of the cancellation. Unreported, the outcome becomes "unknown".
        with contextlib.suppress(Refused):
            self._report(allowed, {"outcome": "cancelled"})

    def _exchange(self, decision, path, body=None):
        """The object in a 200, or else a refusal with `decision`. http.client uses no proxy and follows no redirect."""
        connection = http.client.HTTPConnection(self._url.netloc, timeout=self._timeout)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            method, content = ("GET", None) if body is None else ("POST", _encode(body))
            connection.request(method, self._url.path.rstrip("/") + path, content, headers)
            response = connection.getresponse()
            reply = json.loads(response.read(2 * _MAX_BYTES))
        except OSError as error:
            raise Refused(decision, "unreachable", f"the gateway did not answer: {error}") from None
        except (http.client.HTTPException, ValueError, RecursionError):
            raise _bad_reply(decision) from None
        finally:
            connection.close()
        if not isinstance(reply, dict):
            raise _bad_reply(decision)
        if response.status == 200:
            return reply
        if _has_text(reply.get("error"), "code", "message"):
            raise Refused(decision, reply["error"]["code"], reply["error"]["message"])
        raise _bad_reply(decision)


def _has_text(value, *names):
    return isinstance(value, dict) and all(isinstance(value.get(name), str) for name in names)


def _refusal(decision, why, receipt):
    if not _has_text(why, "code", "reason"):
        return _bad_reply("deny" if decision == "ask" else decision)
    return Refused(decision, why["code"], why["reason"], why.get("rule"), receipt, why.get("request"))


def _bad_reply(decision):
    return Refused(decision, "bad_reply", "the answer was not a gateway's")


async def _in_thread(exchange, undo):
    """An exchange always finishes. If its task is cancelled meanwhile, `undo` is given the answer."""
    # Its own thread: in the loop's small pool, calls that wait for approvers would hold up the others.
    thread = ThreadPoolExecutor(1)
    answer = thread.submit(exchange)
    try:
        # Cancelling drops a job that has not begun, so it is this second one that is awaited.
        return await asyncio.wrap_future(thread.submit(answer.result))
    except asyncio.CancelledError:
        if undo:
            thread.submit(lambda: undo(answer.result()))
        raise
    finally:
        thread.shutdown(wait=False)


def _finish(coroutine):
    """Runs a coroutine that never suspends. That needs no event loop, so it also works inside one."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a plain call suspended")


def _call_of(signature, args, kwargs):
    """The arguments by name, as a JSON copy. Malformed ones are an attempt all the same, to be denied and recorded."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = {}
    try:
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                if value.keys() & named.keys():
                    raise ValueError("two arguments have one name")
                named.update(value)
            else:
                named[name] = list(value) if kind is inspect.Parameter.VAR_POSITIONAL else value
        return {"args": _json_copy(named, (list,))}
    except ValueError as fault:
        tripped = {"guardrail": "well-formed", "reason": _words(str, fault)[:1000]}
        return {"args": {"args": _words(repr, bound.arguments)[:65536]}, "tripped": tripped}


def _spread(signature, named):
    """The inverse of `_call_of`."""
    args, kwargs = [], dict(named)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            args.extend(kwargs.pop(name))
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            args.append(kwargs.pop(name))
    return args, kwargs


def _outcome(outcome, result):
    """An outcome is recorded whatever it holds: if not as JSON, then in words, which pass no result check."""
    try:
        return {"outcome": outcome, "result": _json_copy(result, (list, tuple))}
    except ValueError:
        return {"outcome": outcome, "result": _words(repr, result)[:65536], "opaque": True}


def _words(describe, value):
    try:
        return re.sub("[\ud800-\udfff]", "\ufffd", describe(value))
    except Exception:
        return f"an unprintable {type(value).__name__}"


def _encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _json_copy(value, arrays):
    """Raises ValueError for what the gateway would read as another value, or not at all."""

    def copy(part, depth):
        kind = type(part)
        if kind in (int, float):
            if not (abs(part) <= _MAX_INTEGER or kind is float and 1e21 <= abs(part) < math.inf):
                raise ValueError("a number is not finite, or is an integer beyond ±(2^53 - 1)")
            return part
        if part is None or kind in (bool, str):
            return part
        if depth == _MAX_DEPTH:
            raise ValueError(f"a value is nested over {_MAX_DEPTH} deep")
        if kind in arrays:
            return [copy(item, depth + 1) for item in part]
        if kind is not dict:
            raise ValueError(f"a value of type {kind.__name__} has no exact JSON form")
        if any(type(name) is not str for name in part):
            raise ValueError("a dict has a key that is not a string")
        return {name: copy(item, depth + 1) for name, item in part.items()}

    copied = copy(value, 0)
    # A lone surrogate fails here too.
    if len(_encode(copied)) > _MAX_BYTES:
        raise ValueError("a value is over 15 MiB as JSON")
    return copied
